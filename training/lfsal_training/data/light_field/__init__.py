"""Reading and synthesizing focal stacks and depth maps."""
