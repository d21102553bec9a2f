"""Snapshots of a solver: the one value that fitting takes, from arrays or from files.

`snapshots.Snapshots` is that value, and only `gather.assemble` makes it: from the readings of the
grid (`geometry`), the parameters (`sampling`) and the fields. Where dimensions have names, xarray
arranges the fields by them (`labelled`). Elsewhere the lengths tell which axis is which
(`orientation`). `gather.gather` starts from arrays or xarray objects, and `reading.read_snapshots`
from a file.

Values travel as lazy arrays (`lazy`), which unpack them and mark the gaps as they are read
(`decoding`). Those of a large set are left unread.
"""
