"""Data, models, distillation and the trainer."""
