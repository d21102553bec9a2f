"""Save and load reduced models."""

from netwright.errors import InputError
from netwright.rom import fitted_file
from netwright.rom.archive import Path, opened, write_archive
from netwright.rom.model import FittedModel


def save(model: FittedModel, path: Path) -> None:
    """Write `model`, completely or not at all. The usual extension is .nwr."""
    if not isinstance(model, FittedModel):
        raise InputError(f"save takes a reduced model and a path, not a {type(model).__name__}.")
    write_archive(path, fitted_file.packed(model))


def load(path: Path) -> FittedModel:
    """Read a model that `save` wrote, in this release or an earlier one."""
    with opened(path) as archive:
        if archive.header["kind"] != "fitted":
            raise ValueError("its kind is unknown")
        return fitted_file.unpacked(archive)
