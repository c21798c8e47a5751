"""Real models as ONNX files: downloaded, or exported from their own code."""
