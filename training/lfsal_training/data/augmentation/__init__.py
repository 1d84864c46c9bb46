"""Geometric and photometric augmentation, and negative samples."""
