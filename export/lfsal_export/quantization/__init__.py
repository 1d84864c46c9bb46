"""The format-independent parts of post-training int8 quantization."""
