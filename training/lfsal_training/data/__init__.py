"""Dataset discovery, validation, loading, augmentation and batching."""
