"""Deep reduced models: small models of transport problems, where POD needs hundreds of modes.

Models come from snapshots (`snapshots`, `fitting`, `regression`) or from an equation (`equations`).
They are saved by `files`, and leave as ONNX (`exporting`) or as values (`predictions`). `lowrank`
reduces families of networks, and `kolmogorov` bounds what any linear model can do.

Public names load on first use, so that a prediction does not wait for the fitting code.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
