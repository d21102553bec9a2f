"""A reduced model as one ONNX network in (x, t, μ)."""
