"""Extensions."""

from typing import Any

from .formulas import Node
from .identities import Facts


def extended(facts: Facts, root: Node, steps: Any, *, may_clamp: bool, may_limit: bool) -> Node:
    return root
