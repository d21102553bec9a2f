"""How this package compiles functions with Numba, and keeps their machine code on disk.

`compiled` gives a function of Numba's own. `standalone` is for one that allocates nothing: it
compiles in under half the time, and later processes load it without importing Numba.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
