"""The old home of these names, until their importers have moved."""

from netwright.formats.atomic import check_folder, write_folder

__all__ = ["check_folder", "write_folder"]
