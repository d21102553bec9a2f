"""A reduced model as ONNX: a network for an equation, and standard operators for a fit."""
