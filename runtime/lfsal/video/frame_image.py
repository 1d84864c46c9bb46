"""A video frame as the input of a stream."""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np
from av import VideoFrame
from av.video.plane import VideoPlane
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image

from lfsal.array_types import Box, UInt8Array
from lfsal.image.decoding import DecodedImage


class FrameImage(DecodedImage):
    """An image that is scaled by libswscale, which is faster than Pillow."""

    def to_model_input(self, size: int, box: Box | None = None) -> UInt8Array:
        """Resize `box`, by default the whole frame, to `size` x `size` x 3 with antialiasing."""
        left, top, right, bottom = box or (0, 0, *self.size)
        channels = (channel[top:bottom, left:right] for channel in self._channels)
        return np.asarray(_resize_channels(channels, (size, size)))

    def stretch_image(self, image: Image.Image) -> Callable[[Box], Image.Image]:
        """Return a function from a box to its pixels in an RGB `image` of the frame's size."""
        return _resize_channels(map(np.asarray, image.split()), self.size).crop

    @cached_property
    def _channels(self) -> list[UInt8Array]:
        return list(map(np.asarray, self.rgb_on_white.split()))


def convert_plane(plane: VideoPlane) -> Image.Image:
    """Return an image in mode `L` that shares its memory with an 8-bit `plane`."""
    size = (plane.width, plane.height)
    return Image.frombuffer(
        "L", size, np.frombuffer(plane, np.uint8), "raw", "L", plane.line_size, 1
    )


def _resize_channels(channels: Iterable[UInt8Array], size: tuple[int, int]) -> Image.Image:
    """Resize each channel separately, since libswscale would resize RGB by way of YUV."""
    reformatter = VideoReformatter()
    frames = (
        reformatter.reformat(
            VideoFrame.from_ndarray(channel, "gray"),
            *size,
            interpolation=Interpolation.BILINEAR,
            threads=1,
        )
        for channel in channels
    )
    return Image.merge("RGB", [convert_plane(frame.planes[0]) for frame in frames])
