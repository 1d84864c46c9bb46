"""PyTorch inference on images and focal stacks, and the wrappers that export traces."""
