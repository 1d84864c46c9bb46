"""Image decoding, color mode conversion, resizing and encoding."""
