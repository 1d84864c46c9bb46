"""Reading of ground-truth masks in the encodings that annotation tools write."""
