"""Writing of a video as a directory of numbered images."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from av import Packet
from av.stream import Stream
from PIL import Image

from lfsal.filesystem import create_staging_directory, validate_outputs
from lfsal.image.encoding import SUFFIXES_BY_FORMAT, encode_image
from lfsal.output_options import OutputOptions
from lfsal.video.decoding import FrameTiming


class FrameDirectoryWriter:
    """Writes `frame-000000.png` and so on, with the methods of `VideoWriter`."""

    def __init__(self, directory: Path, suffix: str, quality: int | None) -> None:
        """Use `open_frame_directory` instead."""
        self._directory = directory
        self._suffix = suffix
        self._quality = quality
        self._frame_count = 0
        self.notices: list[str] = []

    def prepare_frame(self, image: Image.Image, timing: FrameTiming) -> Callable[[], None]:
        """Encode a frame on any thread, and return a function that writes it as the next one."""
        return partial(self._write_frame, encode_image(image, self._suffix, self._quality))

    def write_audio(self, packet: Packet[Stream]) -> None:
        """Discard a packet of one of the input's audio streams."""
        self.notices = ["audio is omitted from a directory of frames"]

    def _write_frame(self, content: bytes) -> None:
        (self._directory / f"frame-{self._frame_count:06}{self._suffix}").write_bytes(content)
        self._frame_count += 1


@contextmanager
def open_frame_directory(directory: Path, options: OutputOptions) -> Iterator[FrameDirectoryWriter]:
    """Yield a writer whose frames replace an earlier video's only if the block succeeds.

    Files that are not named like frames are left alone.
    """
    assert options.image_format is not None
    suffix = SUFFIXES_BY_FORMAT[options.image_format][0]

    def list_replaceable_frames() -> list[Path]:
        paths = sorted(directory.glob(f"frame-{'[0-9]' * 6}{suffix}"))
        validate_outputs(paths, options.protected_paths, options.overwrite)
        return paths

    list_replaceable_frames()
    with create_staging_directory(directory) as staging_directory:
        yield FrameDirectoryWriter(staging_directory, suffix, options.quality)
        for path in list_replaceable_frames():
            path.unlink()
        for path in list(staging_directory.iterdir()):
            path.replace(directory / path.name)
