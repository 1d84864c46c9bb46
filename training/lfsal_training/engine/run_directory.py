"""The files of a training run, and the check that a command matches the run that it resumes."""

import json
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from lfsal.errors import LfsalError, summarize_error
from lfsal.filesystem import is_replaceable, write_atomically
from lfsal.image.encoding import save_image

_LEARNING_RATE_KEYS = {"train.lr", "train.encoder_lr"}
_DATA_KEYS = {"sample names", "sample contents", "labeled samples", "unlabeled samples"}


class RunDirectory:
    """The output directory of a training run.

    Args:
        path: The directory.
        model_name: The stem of the checkpoint files.

    Attributes:
        checkpoint_path: The latest weights.
        best_checkpoint_path: The weights with the best validation S-measure.
        resume_path: The complete training state.
        config_path: The configuration that a resumed run must match.
        log_path: The losses and scores of each validation run.
        examples_path: Example predictions of the latest validation run.
        curves_path: The plot of the log.
        tensorboard_directory: TensorBoard's event files.
        validation_list_path: The file names of the labeled validation samples, for `DIR@LIST`.
    """

    def __init__(self, path: Path, model_name: str) -> None:
        self.path = path
        self.checkpoint_path = path / f"{model_name}.safetensors"
        self.best_checkpoint_path = path / "best" / self.checkpoint_path.name
        self.resume_path = path / "resume.ckpt"
        self.config_path = path / "run.json"
        self.log_path = path / "log.jsonl"
        self.examples_path = path / "samples.png"
        self.curves_path = path / "curves.png"
        self.tensorboard_directory = path / "tensorboard"
        self.validation_list_path = path / "validation.txt"

    def initialize_or_verify(self, config: dict[str, Any]) -> None:
        """Record the configuration of a new run, or check it against that of the stored run.

        Keys that the stored run lacks are not compared, nor is `licence`. After `mark_diverged`,
        the learning rates may change.

        Args:
            config: The recipe and the run's description.

        Raises:
            LfsalError: If the directory holds another run or model, or its files are corrupt.
        """
        if not (self.resume_path.exists() and self.config_path.exists()):
            if self.checkpoint_path.exists() or self.resume_path.exists():
                raise LfsalError(
                    f"{self.path} contains a model that this run would replace; "
                    "choose another output directory"
                )
            for path in (self.curves_path, self.validation_list_path):
                if path.exists() and not self.config_path.exists():
                    raise LfsalError(
                        f"this run would replace {path}; choose another output directory"
                    )
            self._write_config(config)
            return

        stored_config = self._read_config()
        if not zipfile.is_zipfile(self.resume_path):
            raise LfsalError(f"{self.resume_path} is truncated or corrupt; {self._restart_hint}")
        has_diverged = stored_config.pop("diverged", False)
        ignored_keys = {"licence", *(_LEARNING_RATE_KEYS if has_diverged else ())}
        if stored_config["train"].pop("blend", None):  # Format 2 could average two parents.
            ignored_keys.add("parents")
        changes = [
            "the data has changed" if key in _DATA_KEYS else f"{key} is {new}, but was {old}"
            for key, old, new in _find_changed_values(stored_config, config)
            if key not in ignored_keys
        ]
        if changes:
            raise LfsalError(
                f"cannot resume {self.path}: {'; '.join(dict.fromkeys(changes))}. "
                f"Repeat the original command, pass {self.config_path} as the recipe, "
                "or choose another output directory"
            )
        if has_diverged:
            self._write_config(config)

    def write_validation_list(self, file_names: Sequence[str]) -> None:
        """Write `validation_list_path`, with one of `file_names` per line, for a new run."""
        if self.resume_path.exists():
            return
        with write_atomically(self.validation_list_path) as temporary_path:
            temporary_path.write_text("".join(f"{name}\n" for name in sorted(file_names)), "utf-8")

    def write_curves(self, image: Image.Image) -> None:
        """Write `curves_path`, unless the user has put another file there."""
        if is_replaceable(self.curves_path):
            save_image(image, self.curves_path)

    def mark_diverged(self) -> None:
        """Allow the run to be resumed with other learning rates."""
        self._write_config(self._read_config() | {"diverged": True})

    @property
    def _restart_hint(self) -> str:
        return f"continue in another output directory with --init {self.checkpoint_path}"

    def _read_config(self) -> dict[str, Any]:
        try:
            config = json.loads(self.config_path.read_bytes())
        except ValueError as error:
            raise LfsalError(
                f"{self.config_path} is corrupt ({summarize_error(error)}); {self._restart_hint}"
            ) from error
        if not isinstance(config, dict) or "train" not in config:
            raise LfsalError(f"{self.config_path} has no recipe; {self._restart_hint}")
        return config

    def _write_config(self, config: dict[str, Any]) -> None:
        with write_atomically(self.config_path) as temporary_path:
            temporary_path.write_text(json.dumps(config, indent=2))


def _find_changed_values(
    stored: dict[str, Any], current: dict[str, Any], prefix: str = ""
) -> Iterator[tuple[str, Any, Any]]:
    """Yield the dotted key, stored value and current value of each stored key that differs."""
    for key, stored_value in stored.items():
        current_value = current.get(key)
        if isinstance(stored_value, dict) and isinstance(current_value, dict):
            yield from _find_changed_values(stored_value, current_value, f"{prefix}{key}.")
        elif stored_value != current_value:
            yield prefix + key, stored_value, current_value
