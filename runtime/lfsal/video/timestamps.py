"""Repair of timestamps, which the `ffmpeg` command does but its libraries do not."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction

import av
from av import Packet, VideoFrame
from av.container import InputContainer
from av.stream import Stream

from lfsal.video.properties import VideoProperties

_MAX_FORWARD_JUMP_SECONDS = 10
_MAX_BACKWARD_JUMP_SECONDS = Fraction(1, 4)


def is_mpeg_stream(container: InputContainer) -> bool:
    """Return whether the format permits joining files, after which any parameter can change."""
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def remove_discontinuities(
    packets: Iterable[Packet[Stream]], container: InputContainer, frame_rate: Fraction
) -> Iterator[Packet[Stream]]:
    """Yield `packets`, shifted in place to start at zero and continue across a jump of the clock.

    The first stream that jumps sets a new offset. The others adopt it when they jump too, so they
    stay synchronized. A forward jump is a pause, and is kept, except a long one in an MPEG stream.
    """
    max_forward_jump = _MAX_FORWARD_JUMP_SECONDS if is_mpeg_stream(container) else math.inf
    latest_offset = -Fraction(max(container.start_time or 0, 0), av.time_base)
    end_time = Fraction(0)
    offsets: dict[int, Fraction] = {}
    previous_times: dict[int, Fraction] = {}
    for packet in packets:
        index = packet.stream_index
        offsets.setdefault(index, latest_offset)
        if packet.dts is not None and not packet.is_discard:
            time_base = Fraction(1) * packet.time_base
            time = packet.dts * time_base
            min_time = previous_times.get(index, -math.inf) - _MAX_BACKWARD_JUMP_SECONDS
            for offset in (offsets[index], latest_offset, end_time - time):
                if min_time <= time + offset <= end_time + max_forward_jump:
                    break
            if offset != offsets[index]:
                offsets[index] = latest_offset = offset
            previous_times[index] = time + offset
            duration = (packet.duration or 0) * time_base or 1 / frame_rate
            end_time = max(end_time, time + offset + duration)
        if offsets[index] and packet.size:
            tick_count = round(offsets[index] / packet.time_base)
            packet.pts = None if packet.pts is None else packet.pts + tick_count
            packet.dts = None if packet.dts is None else packet.dts + tick_count
        yield packet


def make_timestamps_increasing(
    frames: Iterable[VideoFrame], properties: VideoProperties
) -> Iterator[VideoFrame]:
    """Fill in missing timestamps and durations, and separate duplicate timestamps."""
    nominal_duration = max(1, round(1 / (properties.frame_rate * properties.time_base)))
    previous_pts = None
    for frame in frames:
        pts = frame.best_effort_timestamp
        if previous_pts is None:
            pts = pts or 0
        elif pts is None:
            pts = previous_pts + nominal_duration
        else:
            pts = max(pts, previous_pts + 1)
        frame.pts = previous_pts = pts
        frame.duration = frame.duration or nominal_duration
        yield frame
