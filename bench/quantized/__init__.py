"""Real models, quantised by ONNX Runtime's own tools."""
