"""A fitted model as a graph of standard ONNX operators, which runs without Python."""

from netwright.rom.fitted_onnx.assembly import fitted_onnx

__all__ = ["fitted_onnx"]
