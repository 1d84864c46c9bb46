"""The result of the static check of how much of an exported graph an accelerator takes."""

from typing import NamedTuple

_MAX_LISTED_OP_TYPE_COUNT = 2


class AcceleratorSupport(NamedTuple):
    """The part of a graph that one accelerator takes. The other ops run on the CPU.

    Attributes:
        accelerator: The name of the delegate or execution provider.
        partition_count: The number of separate groups of supported ops. Data is copied between
            the CPU and the accelerator for each.
        unsupported_ops: The types of the ops that it refuses.
    """

    accelerator: str
    partition_count: int
    unsupported_ops: tuple[str, ...]

    def describe(self) -> str:
        """Return a summary such as `GPU: all but CAST`."""
        if self.partition_count == 0:
            summary = "none"
        elif self.partition_count > 1:
            summary = f"{self.partition_count} partitions"
        elif not self.unsupported_ops:
            summary = "all"
        elif len(self.unsupported_ops) <= _MAX_LISTED_OP_TYPE_COUNT:
            summary = f"all but {' and '.join(self.unsupported_ops)}"
        else:
            summary = "1 partition"
        return f"{self.accelerator}: {summary}"
