"""Knowledge distillation: losses, cached teacher outputs and online teachers."""
