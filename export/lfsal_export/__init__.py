"""Export of student models to ONNX, TFLite and Core ML, with a parity check against PyTorch."""
