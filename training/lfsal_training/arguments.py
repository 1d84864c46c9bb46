"""Command-line arguments that several commands share. This module does not import PyTorch."""

from lfsal.arguments import argument

DEVICE_NAMES = ("cpu", "cuda", "mps")

DEVICE_ARGUMENT = argument(
    "--device",
    choices=DEVICE_NAMES,
    help="the PyTorch device (default: cuda if it is available, otherwise cpu)",
)
