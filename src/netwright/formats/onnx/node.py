"""One node of a graph, as the functions that carry out its operator see it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from netwright.errors import InputError
from netwright.formats.symbolic.signals import Tensor, is_signal
from netwright.formats.symbolic.wiring import Wiring


@dataclass(frozen=True)
class Node:
    """A node's operands, with None for one that is left out, and its attributes."""

    operands: list[Tensor | None]
    attributes: Mapping[str, Any]
    outputs: int
    opset: int
    types: Mapping[int, np.dtype[Any]]  # of each operand in the file, a signal's too
    wiring: Wiring

    def __getitem__(self, position: int) -> Tensor:
        operand = self.operands[position] if self.has(position) else None
        if operand is None:
            raise InputError(f"its operand {position + 1} is missing; export the model again")
        return operand

    @property
    def all(self) -> list[Tensor]:
        """Every operand of an operator that takes any number of them."""
        return [self[position] for position in range(len(self.operands))]

    def has(self, position: int) -> bool:
        """Say whether an optional operand is there."""
        return position < len(self.operands) and self.operands[position] is not None

    def constant(self, position: int) -> Tensor:
        """Give an operand that must not depend on the network's input."""
        if is_signal(self[position]):
            raise InputError(
                f"it is supported only where operand {position + 1} is a constant, and here it "
                f"depends on the input; export the model with constant weights"
            )
        return self[position]

    def integers(self, position: int, attribute: str) -> list[int] | None:
        """Give a list that is an attribute in older opsets and an operand in newer ones."""
        values = self.constant(position) if self.has(position) else self.attributes.get(attribute)
        return None if values is None else [int(value) for value in np.ravel(values)]


Operator: TypeAlias = Callable[[Node], Tensor | list[Tensor]]
