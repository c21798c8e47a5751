"""Times irc's compiled libraries beside ONNX Runtime and PyTorch."""
