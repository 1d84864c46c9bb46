"""Entry point for `python -m lfsal` and `torchrun -m lfsal`."""

from lfsal.cli import main

main()
