"""The one value that everything makes, reads or judges."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from netwright.arguments import check_places
from netwright.arrays import Floats, real_array
from netwright.errors import InputError, listed
from netwright.network.activations import Hinge
from netwright.network.certificate import Certificate, Evidence, texts
from netwright.network.layer import Layer, digest_of
from netwright.network.softmax import apply_softmax, refusal
from netwright.network.source import Source
from netwright.network.summary import (
    box_words,
    claim_words,
    counted,
    html_table,
    shown,
    shown_list,
    where_words,
)

if TYPE_CHECKING:
    from netwright.network.runtime.evaluation import Evaluator

__all__ = ["Layer", "Network", "check_network", "network_facts", "with_last"]


class Batch(NamedTuple):
    """A file applies `layers` to each of a fixed number of `rows`; `whole` reads them as one."""

    layers: tuple[Layer, ...]
    rows: int
    whole: Callable[[], "Network"]


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """An immutable chain of layers: the hidden ones, then the output layer.

    The output layer may have an activation, or a softmax. It is still no hidden layer, so it adds
    nothing to `depth`, `width` or `units`.

    Attributes
    ----------
    inputs, outputs
        Their names. Inputs default to the names in the certificate's domain, or else to x
        or x1, x2, …; outputs default to output or output1, output2, ….
    certificate
        What is claimed about the network, if anything. One that was made about other layers is
        dropped, so `dataclasses.replace` cannot carry a claim over to new weights.
    source
        For a loaded network whose layers are not the model's own operations, the model as it was.
    batch
        For a loaded network whose file has a first axis of fixed length that was taken as a batch,
        that length as `rows`. `batch.whole()` gives the network of all the file's elements.
    """

    layers: tuple[Layer, ...]
    _: KW_ONLY
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    certificate: Certificate | None = None
    source: Source | None = None
    batch: Batch | None = None

    def __post_init__(self) -> None:
        store = partial(object.__setattr__, self)
        store("layers", _checked_chain(self.layers))
        if not isinstance(self.certificate, Certificate | None):
            raise InputError(f"expected a Certificate or None, not {self.certificate!r:.80}")
        inputs = texts(self.inputs, "inputs")
        if not inputs and self.certificate:
            inputs = tuple(self.certificate.domain)
        if self.certificate:
            store("certificate", self.certificate.bound_to(digest_of(self.layers)))
        if self.source and self.source.layers != self.layers:
            store("source", None)
        if self.batch and self.batch.layers != self.layers:
            store("batch", None)
        outputs = texts(self.outputs, "outputs")
        store("inputs", _checked_names(inputs, self.layers[0].weight.shape[1], "input", "x"))
        store("outputs", _checked_names(outputs, len(self.layers[-1].bias), "output", "output"))
        if len(set(self.inputs)) < len(self.inputs):
            raise InputError(f"inputs need distinct names, not {listed(self.inputs)}")
        if self.certificate:
            self._check_fit(self.certificate)

    def _check_fit(self, certificate: Certificate) -> None:
        if tuple(certificate.domain) != self.inputs:
            raise InputError(
                f"the certificate's domain is over ({listed(tuple(certificate.domain))}) but "
                f"the network's inputs are ({listed(self.inputs)})"
            )
        if len(certificate.formulas) != len(self.outputs):
            raise InputError(
                f"the certificate has {len(certificate.formulas)} formulas but the network has "
                f"{len(self.outputs)} outputs"
            )
        if certificate.unit_bounds is not None:
            bounded = [len(bounds) for bounds in certificate.unit_bounds]
            hidden = [len(layer.bias) for layer in self.layers[:-1]]
            if bounded != hidden:
                raise InputError(
                    f"the certificate bounds layers of {bounded} units but the hidden layers "
                    f"have {hidden}"
                )

    def __reduce__(self) -> tuple[Any, ...]:
        # The fields alone: the evaluator is made again on first use.
        return partial(Network, **{f.name: getattr(self, f.name) for f in fields(self)}), ()

    def __repr__(self) -> str:
        text = (
            f"<Network ({listed(self.inputs)}) -> ({listed(self.outputs)}), "
            f"depth {self.depth}, width {self.width}, units {self.units}, {self.dtype}"
        )
        if self.certificate:
            text += f", {self.certificate.evidence} error_bound {self.certificate.error_bound!r}"
            text += where_words(self.certificate.where)
            text += " given its assumptions" * bool(self.certificate.assumptions)
        return text + ">"

    def _repr_html_(self) -> str:
        return _html(self)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the weights, and of every step of evaluation."""
        return self.layers[0].weight.dtype

    @property
    def softmax(self) -> str | None:
        """The name of its last step, if that is "softmax" or "log_softmax"."""
        return self.layers[-1].softmax

    @cached_property
    def logits(self) -> "Network":
        """The network without its softmax; itself, if it has none."""
        return with_last(self, "identity") if self.softmax else self

    @property
    def depth(self) -> int:
        """The number of hidden layers."""
        return len(self.layers) - 1

    @property
    def width(self) -> int:
        """The number of units in the largest hidden layer."""
        return max((len(layer.bias) for layer in self.layers[:-1]), default=0)

    @property
    def units(self) -> int:
        """The number of units in all hidden layers."""
        return sum(len(layer.bias) for layer in self.layers[:-1])

    @property
    def weights(self) -> int:
        """The number of weights and biases that are not zero."""
        return sum(
            int(np.count_nonzero(layer.weight)) + int(np.count_nonzero(layer.bias))
            for layer in self.layers
        )

    @property
    def unit_bounds(self) -> tuple[Floats, ...] | None:
        """The certificate's bounds on the hidden units on its domain, unless it is unchecked."""
        claim = self.certificate
        return None if claim is None or claim.evidence == Evidence.UNCHECKED else claim.unit_bounds

    @property
    def switching(self) -> int | None:
        """How many hidden units with a kink have certified bounds around it; None without any."""
        if self.unit_bounds is None:
            return None
        kinks = (layer.of_kind(Hinge) & (layer.slopes != 1) for layer in self.layers[:-1])
        return sum(
            int(np.count_nonzero(kinked & (bounds[:, 0] < 0) & (bounds[:, 1] > 0)))
            for kinked, bounds in zip(kinks, self.unit_bounds, strict=True)
        )

    def __call__(self, points: ArrayLike) -> Floats:
        """Evaluate at `points` of shape (n, inputs), giving shape (n, outputs).

        A network of one input also takes shape (n,). Points are rounded to the network's dtype.
        A point with a NaN gives NaN in every output. A data frame's columns go by name if it has
        one for each input.
        """
        array = real_array(self._by_name(points), "points")
        count = len(self.inputs)
        if array.ndim == 1 and (count == 1 or array.size == 0):
            array = array.reshape(len(array), count)
        if array.ndim != 2 or array.shape[1] != count:
            hint = ""
            if array.ndim < 2 and array.size == count:
                hint = "; for one point, pass [point]"
            elif array.ndim == 2 and len(array) == count:
                hint = "; transpose them"
            raise InputError(
                f"points must have shape (n, {count}), a column for each input "
                f"({listed(self.inputs)}), not {array.shape}{hint}"
            )
        if self.softmax:
            return apply_softmax(self.softmax, self.logits._evaluator(array))
        return self._evaluator(array)

    def _by_name(self, points: Any) -> ArrayLike:
        if hasattr(points, "columns"):
            if set(self.inputs) <= set(points.columns):
                points = points[list(self.inputs)]
            remedy = f"name the columns {listed(self.inputs)}"
            check_places(list(points.columns), self.inputs, "the column", remedy)
        return cast(ArrayLike, points)

    @cached_property
    def _evaluator(self) -> "Evaluator":
        from netwright.network.runtime.evaluation import Evaluator

        return Evaluator(self.layers)


def with_last(network: Network, activation: str) -> Network:
    """Give the output layer a softmax, or take it away. The source runs as far as the logits."""
    layers = (*network.layers[:-1], replace(network.layers[-1], activation=activation))
    source = network.source and replace(network.source, layers=layers)
    return replace(network, layers=layers, source=source, certificate=None)


def check_network(network: object, *, softmax: bool = False) -> None:
    """Refuse what a caller gave in place of a network, such as the name of its file.

    One that ends in a softmax is refused too, unless the caller handles a `softmax`.
    """
    if not isinstance(network, Network):
        raise InputError(
            f"expected a Network, not {type(network).__name__}; load it first, with netwright.load"
        )
    if network.softmax and not softmax:
        raise refusal(network.softmax)


def network_facts(network: Network) -> dict[str, str]:
    """Its names, size and arithmetic, in words."""
    names = sorted({name for layer in network.layers[:-1] for name in layer.names})
    names += [f"{network.softmax} at the end"] * bool(network.softmax)
    return {
        "Inputs": shown_list(network.inputs),
        "Outputs": shown_list(network.outputs),
        "Size": f"depth {network.depth:,}, width {network.width:,}, "
        f"{counted(network.units, 'unit')}, {counted(network.weights, 'weight')}",
        "Activations": ", ".join(names) or "none",
        "Arithmetic": str(network.dtype),
    }


def _html(network: Network) -> str:
    facts = network_facts(network)
    if (claim := network.certificate) is None:
        return html_table("Network", facts | {"Certificate": "none"})
    scope = ", wherever the formula is defined" * bool(claim.clamped)
    evidence = claim.evidence + ", given the assumptions" * bool(claim.assumptions)
    facts |= {
        "Formula": shown_list(claim.formulas, 200, "; "),
        "Box": box_words(claim.domain) + where_words(claim.where) + scope,
        "Certificate": f"{' and '.join(claim_words(claim))} ({evidence})",
        "Assumptions": shown_list(claim.assumptions, 200, "; "),
        "Method": shown(claim.method, 300),
    }
    return html_table("Network", facts)


def _checked_chain(layers: Iterable[Layer]) -> tuple[Layer, ...]:
    chain = tuple(layers) if isinstance(layers, Iterable) else ()
    if not chain or not all(isinstance(layer, Layer) for layer in chain):
        raise InputError("a network needs a sequence of one or more Layer objects")
    for index, (before, layer) in enumerate(pairwise(chain), start=1):
        if layer.weight.shape[1] != len(before.bias):
            raise InputError(
                f"layers[{index}] takes {layer.weight.shape[1]} values but layers[{index - 1}] "
                f"gives {len(before.bias)}; a weight has shape (units, inputs)"
            )
        if before.softmax:
            raise InputError(
                f"{before.softmax} can only end a network, and here more layers follow it; use "
                f"the logits, which are `network.logits`"
            )
        if layer.weight.dtype != before.weight.dtype:
            raise InputError(
                f"layers[{index}] is {layer.weight.dtype} but layers[{index - 1}] is "
                f"{before.weight.dtype}; convert all layers to one dtype"
            )
    if len(chain[-1].bias) == 0:
        raise InputError("a network needs at least one output")
    return chain


def _checked_names(names: tuple[str, ...], count: int, role: str, stem: str) -> tuple[str, ...]:
    if not names:
        return (stem,) if count == 1 else tuple(f"{stem}{k + 1}" for k in range(count))
    if len(names) != count:
        raise InputError(f"got {len(names)} {role} names for a network with {count} {role}s")
    if not all(names):
        raise InputError(f"an {role}'s name must not be empty")
    return names
