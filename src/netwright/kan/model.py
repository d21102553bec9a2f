"""A Kolmogorov-Arnold network as an immutable value, and its file."""

import hashlib
import json
import logging
import os
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from netwright.arguments import whole_number
from netwright.arrays import Floats, real_array
from netwright.errors import InputError
from netwright.formats.atomic import write_atomically
from netwright.formats.reading import blamed_on, read_limited
from netwright.formula.parser import NAME
from netwright.kan.layer import KANLayer
from netwright.kan.pykan import build_model, read_model
from netwright.network.certificate import Certificate, texts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT, VERSION = "netwright KAN", 1
_MAX_BYTES = 2**28
_CLAIM = "formulas", "domain", "where", "error_bounds", "evidence", "clamped", "singularities"
_BATCH = 2**14  # points that are evaluated at once
_CHECKPOINT_ENDS = ("_state", "_cache_data", "_config.yml", ".pt", ".pth", ".pkl", ".ckpt")
_CHECKPOINT = (
    "it looks like a checkpoint, which is never opened because a pickle can run code; where the "
    'model is live in Python, run netwright.kan.from_pykan(model).save("model.kan")'
)


@dataclass(frozen=True, eq=False, repr=False)
class KAN:
    """A Kolmogorov-Arnold network in float64. Calling it maps (n, inputs) to (n, outputs).

    Attributes
    ----------
    columns
        The columns of a point that the first layer reads, if inputs were pruned.
    outputs
        Their names, if they have any.
    certificate
        What `compile` proved. A KAN with other layers drops it.
    """

    layers: tuple[KANLayer, ...]
    columns: tuple[int, ...] = ()
    outputs: tuple[str, ...] = ()
    certificate: Certificate | None = None

    def __post_init__(self) -> None:
        store = partial(object.__setattr__, self)
        store("layers", layers := tuple(self.layers))
        if not layers or not all(isinstance(layer, KANLayer) for layer in layers):
            raise InputError("a KAN needs at least one layer, each of them a KANLayer")
        if any(before.nodes != after.inputs for before, after in pairwise(layers)):
            raise InputError("a layer's inputs are not the nodes of the one before; match them")
        columns = tuple(self.columns) or range(layers[0].inputs)
        store("columns", tuple(whole_number(each, "a column", 0, 2**31) for each in columns))
        store("outputs", texts(self.outputs, "outputs"))
        if not all(map(NAME.fullmatch, self.outputs)) or len({*self.outputs}) < len(self.outputs):
            raise InputError("the outputs need different names, of letters, digits and _")
        if len(self.columns) != self.width[0] or len(self.outputs) not in (0, self.width[-1]):
            raise InputError("the columns or the names of the outputs do not match the layers")
        claim = self.certificate and self.certificate.bound_to(_digest(self._parameters()))
        store("certificate", claim)
        if claim and (len(claim.domain), len(claim.formulas)) != (self.width[0], self.width[-1]):
            raise InputError("the certificate is for other numbers of inputs and outputs")

    def __repr__(self) -> str:
        claim = self.certificate
        bound = f", error <= {claim.error_bound:.4g}" if claim else ""
        return f"<KAN {list(self.width)}, {self.coefficients:,} coefficients{bound}>"

    @property
    def width(self) -> tuple[int, ...]:
        """The number of inputs, and then that of each layer's nodes."""
        return (self.layers[0].inputs, *(layer.nodes for layer in self.layers))

    @property
    def coefficients(self) -> int:
        """Those of all splines, as pykan stores them: an edge that is 0 counts too."""
        return sum(layer.coefficients.size for layer in self.layers)

    def takes(self, count: int) -> bool:
        """Whether a point may have so many columns. pykan does not record how many it pruned."""
        return count == self.width[0] if self.certificate else count > max(self.columns)

    def __call__(self, points: ArrayLike) -> Floats:
        x = real_array(points, "the points").astype(np.float64, copy=False)
        if x.ndim != 2 or not self.takes(x.shape[1]):
            raise InputError(
                f"the points must have the shape (n, {max(self.columns) + 1}), not {x.shape}"
            )
        result = np.empty((len(x), self.width[-1]))
        for start in range(0, len(x), _BATCH):
            values: Floats = x[start : start + _BATCH, self.columns]
            for layer in self.layers:
                values = layer(values)
            result[start : start + _BATCH] = values
        return result

    def to_pykan(self, **options: Any) -> Any:
        """The same function as a float64 `kan.MultKAN`, for which the certificate holds too.

        `options` go to its constructor. Unless they say `auto_save=True`, it writes no checkpoints.
        """
        return build_model(self.layers, self.columns, options)

    def plot(self) -> "Figure":
        """Draw the nodes, from the inputs at the bottom, and each edge's function on its grid."""
        from netwright.kan.drawing import draw

        names = list(self.certificate.domain) if self.certificate else []
        return draw(self.layers, names or [f"x{k + 1}" for k in self.columns], self.outputs)

    def _parameters(self) -> dict[str, Any]:
        layers = [
            {field.name: _plain(getattr(layer, field.name)) for field in fields(layer)}
            for layer in self.layers
        ]
        return {"columns": self.columns, "layers": layers}

    def _stored(self, claim: Certificate) -> dict[str, Any]:
        """A claim as a file holds it, with a digest that ties each of its parts to this KAN."""
        facts = {name: getattr(claim, name) for name in _CLAIM}
        facts["domain"] = list(claim.domain.items())
        return facts | {"digest": _digest([facts, self.outputs, self._parameters()])}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON, completely or not at all. The same KAN gives the same bytes."""
        record: dict[str, Any] = {"format": FORMAT, "version": VERSION, "outputs": self.outputs}
        record["certificate"] = self.certificate and self._stored(self.certificate)
        write_atomically(path, [json.dumps(record | self._parameters()).encode(), b"\n"])


def _digest(record: object) -> str:
    return hashlib.sha256(json.dumps(record).encode()).hexdigest()


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value


def from_pykan(model: Any) -> KAN:
    """A copy of a live pykan model, with every parameter kept exactly.

    Raises
    ------
    InputError
        If it is no pykan model, or holds a function that is not known; the message names it.
    """
    return KAN(*read_model(model))


def load(path: str | os.PathLike[str]) -> KAN:
    """Read a file that `KAN.save` wrote. Its certificate is dropped if anything has changed.

    Raises
    ------
    InputError
        If the file is missing or damaged, or is a checkpoint of pykan, which is never unpickled.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected a file's name, not {type(path).__name__}; see from_pykan")
    with blamed_on(path, "cannot load"):
        try:
            return _from_record(_read(Path(path)))
        except InputError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            raise InputError("it is damaged; save the model again") from None


def _read(path: Path) -> dict[str, Any]:
    is_folder = path.is_dir() and (path / "history.txt").exists()
    if is_folder or (not path.exists() and os.path.exists(f"{path}_state")):
        raise InputError(_CHECKPOINT)
    data = read_limited(path, _MAX_BYTES, "check the path")
    try:
        record = json.loads(data)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        if data.startswith((b"PK\x03\x04", b"\x80")) or path.name.endswith(_CHECKPOINT_ENDS):
            raise InputError(_CHECKPOINT)
        raise InputError("it is not a KAN's file, or it is cut short; check the path")
    if record["version"] != VERSION:
        raise InputError(f"its format has version {record['version']!r:.20}; upgrade netwright")
    return record


def _from_record(record: dict[str, Any]) -> KAN:
    layers = tuple(KANLayer(**layer) for layer in record["layers"])
    kan = KAN(layers, record["columns"], record["outputs"])
    if (stored := record["certificate"]) is None:
        return kan
    facts: dict[str, Any] = {name: stored[name] for name in _CLAIM}
    facts["domain"] = dict(stored["domain"])
    if kan._stored(claim := Certificate(**facts))["digest"] == stored["digest"]:
        return replace(kan, certificate=claim)
    logging.getLogger("netwright").warning(
        "the file's certificate is ignored: it or the KAN was changed afterwards"
    )
    return kan
