"""Saliency metrics, and validation during training."""
