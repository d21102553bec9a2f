"""ONNX graphs: reading, writing, and the metadata that carries a certificate."""
