"""Augmentation of single samples and of whole batches, and negative samples."""
