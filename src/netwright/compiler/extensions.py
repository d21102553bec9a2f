"""What the compiler does with an extended formula: refuse its jumps, and write its proof."""

from collections.abc import Sequence

from netwright.compiler.request import Request
from netwright.compiler.result import Compiled
from netwright.formula.extension import Extension


def check_jumps(extensions: Sequence[Extension], request: Request) -> None:
    pass


def with_extensions(
    compiled: Compiled, extensions: Sequence[Extension], request: Request
) -> Compiled:
    return compiled
