"""`lfsal predict` on video files, which the tests generate with PyAV."""

import os
import resource
import signal
import struct
import sys
import threading
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from helpers import ASTRONAUT, compute_iou
from lfsal.backends.onnx import OnnxBackend
from lfsal.filesystem import is_replaceable
from lfsal.image.decoding import DecodedImage
from lfsal.video import decoding
from lfsal.video.frame_image import FrameImage

SIZE = (160, 120)
LOCATION = "+48.8577+002.2950/"
SAMPLE_RATE = 48_000


def create_image(size=SIZE):
    with Image.open(ASTRONAUT) as image:
        return image.resize(size)


def write_video(
    path,
    images=None,
    *,
    timestamps_ms=(0, 40, 80),
    frame_rate=25,
    codec="libx264",
    pixel_format="yuv420p",
    audio_codec=None,
    audio_layout="stereo",
    sample_rate=SAMPLE_RATE,
    audio_start_ms=None,
    muxer_options=None,
    codec_options=None,
    display_rotation=None,
    **encoder_attributes,
):
    """Write `images`, by default a still photo, with a 440 Hz tone if `audio_codec` is given."""
    images = images or [create_image()] * len(timestamps_ms)
    if codec_options is None:
        codec_options = {"crf": "10", "preset": "superfast"} if codec == "libx264" else {}
    with av.open(path.absolute(), "w", options=muxer_options) as container:
        container.metadata["location"] = LOCATION
        stream = container.add_stream(codec, frame_rate, codec_options)
        encoder = stream.cctx
        encoder.width, encoder.height = images[0].size
        encoder.pix_fmt = pixel_format
        encoder.time_base = Fraction(1, 25 if path.suffix in (".avi", ".mpg") else 1000)
        for name, value in encoder_attributes.items():
            setattr(encoder, name, value)
        if display_rotation:
            stream.set_display_rotation(*display_rotation)
        packets = []
        if audio_codec:
            audio_stream = container.add_stream(audio_codec, sample_rate, layout=audio_layout)
            audio_stream.metadata.update(language="fra", title=LOCATION)
            start_ms = timestamps_ms[0] if audio_start_ms is None else audio_start_ms
            tone = create_tone(timestamps_ms[-1] + 40 - start_ms, audio_layout)
            tone.pts = start_ms * SAMPLE_RATE // 1000
            packets = audio_stream.encode(tone) + audio_stream.encode(None)
        for image, timestamp in zip(images, timestamps_ms, strict=True):
            frame = av.VideoFrame.from_ndarray(np.asarray(image.convert("RGBA")), "rgba")
            frame.colorspace = encoder.colorspace
            frame = frame.reformat(format=pixel_format, dst_color_range=encoder.color_range or 1)
            frame.pts, frame.time_base = timestamp, Fraction(1, 1000)
            packets += stream.encode(frame)
        packets += stream.encode(None)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def join_files(first_path, second_path):
    first_path.write_bytes(first_path.read_bytes() + second_path.read_bytes())
    return first_path


def create_tone(duration_ms, layout):
    times = np.arange(duration_ms * SAMPLE_RATE // 1000) / SAMPLE_RATE
    samples = np.float32(0.3 * np.sin(2 * np.pi * 440 * times))
    channels = np.tile(samples, (av.AudioLayout(layout).nb_channels, 1))
    frame = av.AudioFrame.from_ndarray(channels, "fltp", layout)
    frame.sample_rate, frame.pts, frame.time_base = SAMPLE_RATE, 0, Fraction(1, SAMPLE_RATE)
    return frame


def read_frames(path):
    with av.open(path.absolute()) as container:
        return list(container.decode(video=0))


def read_rgb(path, index=0):
    return read_frames(path)[index].to_ndarray(format="rgb24").astype(int)


def read_rgba(path):
    """Return the last frame of a transparent video, or of a directory of frames."""
    if path.is_dir():
        return np.asarray(Image.open(max(path.iterdir())))
    with av.open(path) as container:
        decoder = container.streams.video[0].cctx
        if path.suffix == ".webm":  # FFmpeg's own decoder ignores alpha.
            decoder = av.CodecContext.create("libvpx-vp9", "r")
        frames = [frame for packet in container.demux(video=0) for frame in decoder.decode(packet)]
    return frames[-1].to_ndarray(format="rgba")


def assert_has_tone(path, expected_seconds):
    with av.open(path) as container:
        samples = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])
    duration = samples.shape[1] / SAMPLE_RATE
    assert duration == pytest.approx(expected_seconds, abs=0.12)
    assert np.abs(np.fft.rfft(samples[0])).argmax() / duration == pytest.approx(440, abs=5)


def read_mask(path, index=0):
    return read_frames(path)[index].to_ndarray(format="gray")


def read_times_ms(path):
    return [round(frame.time * 1000) for frame in read_frames(path)]


def read_audio_packets(path):
    with av.open(path) as container:
        return [bytes(packet) for packet in container.demux(audio=0) if packet.size]


@pytest.fixture
def run_predict(cli, tmp_path):
    """Return a function that runs the command successfully, and returns its output and stderr."""

    def run_command(input_path, *arguments, suffix=".mp4"):
        output_path = tmp_path / f"output{suffix}"
        run = cli("predict", input_path, "-o", output_path, *arguments)
        assert run.code == 0, run.err
        return output_path, run.err

    return run_command


@pytest.fixture
def assert_refused(cli, tmp_path):
    """Return a function that checks for a one-line error and an unchanged directory."""

    def run_command(input_path, message, *arguments, suffix=".mp4"):
        paths_before = set(tmp_path.iterdir())
        run = cli("predict", input_path, "-o", tmp_path / f"output{suffix}", *arguments)
        assert run.code == 1
        assert message in run.err
        assert run.err.count("\n") == 1
        assert set(tmp_path.iterdir()) == paths_before

    return run_command


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "input.mp4")


@pytest.fixture(scope="module")
def photo_mask(predictor):
    return predictor.predict(create_image()).mask


@pytest.mark.parametrize("arguments", [(), ("--refine",)])
def test_mask_matches_photo_mask(run_predict, video, photo_mask, arguments):
    output, stderr = run_predict(video, *arguments)
    mask = read_mask(output, -1)
    assert compute_iou(mask, photo_mask) > 0.95
    assert (mask.min(), mask.max()) == (0, 255)
    assert stderr == ""


def test_masks_are_smoothed(run_predict, predictor, tmp_path):
    noise = np.random.default_rng(0).normal(0, 10, (6, *SIZE[::-1], 1))
    images = [Image.fromarray(np.uint8((create_image() + n).clip(0, 255))) for n in noise]
    video = write_video(tmp_path / "noisy.mp4", images, timestamps_ms=range(0, 240, 40))
    output, _ = run_predict(video)
    plain = [predictor.predict(frame.to_image()).mask for frame in read_frames(video)]
    smoothed = [frame.to_ndarray(format="gray") for frame in read_frames(output)]
    plain_change, smoothed_change = (
        np.abs(np.diff(np.float32(masks), axis=0)).mean() for masks in (plain, smoothed)
    )
    assert smoothed_change < 0.7 * plain_change


def test_blur_keeps_the_subject_and_matches_the_photo_blur(run_predict, predictor, video):
    output, _ = run_predict(video, "--output", "blur")
    original = read_rgb(video)
    result = predictor.stream().predict(np.uint8(original))
    actual = read_rgb(output)
    background = result.mask < 5
    assert np.abs(actual - original)[np.asarray(result.matte()) == 255].mean() < 4
    blur_error = np.abs(actual - np.asarray(result.blur()))[background].mean()
    assert blur_error < 0.5 * np.abs(actual - original)[background].mean()


@pytest.mark.parametrize(
    ("arguments", "expected_halves"),
    [
        ((), [True, True]),
        (("--point", "290,120"), [False, True]),
        (("--box", "0,0,200,240"), [True, False]),
        (("--largest",), [True, False]),
    ],
)
def test_selection_on_the_first_frame_is_followed(
    run_predict, tmp_path, arguments, expected_halves
):
    images = [Image.new("RGB", (400, 240), "white") for _ in range(4)]
    for index, image in enumerate(images):
        ImageDraw.Draw(image).circle((110, 120 + 8 * index), 60, "red")
        ImageDraw.Draw(image).circle((290, 120 + 8 * index), 50, "red")
    video = write_video(tmp_path / "input.mp4", images, timestamps_ms=range(0, 160, 40))
    output, _ = run_predict(video, *arguments)
    halves = np.hsplit(read_mask(output, -1), 2)
    assert [half.max() > 127 for half in halves] == expected_halves


def test_overlay_tints_only_the_subject(run_predict, video, photo_mask):
    output, _ = run_predict(video, "--output", "overlay")
    difference = np.abs(read_rgb(output) - read_rgb(video))
    assert difference[photo_mask < 5].mean() < 4
    assert difference[photo_mask > 250].mean() > 20


@pytest.mark.parametrize(
    ("matrix", "color_range", "suffix"), [(1, 1, ".mp4"), (6, 2, ".mp4"), (1, 2, ".webm")]
)
def test_cutout_keeps_color_tags_and_colors(
    run_predict, tmp_path, photo_mask, matrix, color_range, suffix
):
    tags = {"colorspace": matrix, "color_range": color_range, "color_primaries": 1, "color_trc": 13}
    video = write_video(tmp_path / "input.mp4", timestamps_ms=[0], **tags)
    output, _ = run_predict(video, "--output", "cutout", "--background", "#20c040", suffix=suffix)
    (frame,) = read_frames(output)
    assert {name: getattr(frame, name) for name in tags} == tags
    actual = read_rgb(output)
    assert np.median(actual[photo_mask == 0], axis=0) == pytest.approx((32, 192, 64), abs=3)
    # Chroma subsampling mixes the background's color into the subject's outermost pixels.
    interior = np.asarray(Image.fromarray(photo_mask).filter(ImageFilter.MinFilter(7))) > 250
    assert np.abs((actual - read_rgb(video))[interior].mean(axis=0)).max() < 1.5


@pytest.mark.parametrize(
    ("suffix", "arguments"), [(".webm", ()), (".mov", ()), ("", ("--format", "png"))]
)
def test_cutout_has_alpha_and_no_hidden_background(
    run_predict, predictor, video, suffix, arguments
):
    output, _ = run_predict(video, "--output", "cutout", *arguments, suffix=suffix)
    pixels = read_rgba(output).astype(int)
    expected = np.asarray(predictor.stream().predict(np.uint8(read_rgb(video))).cutout())
    assert compute_iou(pixels[..., 3], expected[..., 3]) > 0.95
    assert pixels[expected[..., 3] == 0].mean() < 2
    assert np.abs(pixels - expected)[expected[..., 3] == 255].mean() < 4
    if suffix == ".mov":
        assert (pixels[..., 3].min(), pixels[..., 3].max()) == (0, 255)
        with av.open(output) as container:
            assert container.streams.video[0].cctx.codec_tag == "ap4h"  # ProRes 4444


def test_frames_replace_only_unedited_frames(run_predict, cli, video, tmp_path):
    output, _ = run_predict(video, "--format", "png", suffix="")
    assert len(list(output.iterdir())) == 3
    (output / "notes.txt").touch()
    short_video = write_video(tmp_path / "short.mp4", timestamps_ms=[0], audio_codec="aac")
    _, stderr = run_predict(short_video, "--format", "png", suffix="")
    assert "audio is omitted" in stderr
    assert sorted(path.name for path in output.iterdir()) == ["frame-000000.png", "notes.txt"]
    create_image().save(output / "frame-000000.png")
    assert "was edited" in cli("predict", video, "-o", output, "--format", "png").err
    run_predict(video, "--format", "png", "--overwrite", suffix="")


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "output_type", "suffix"),
    [
        ("vp9.webm", "libvpx-vp9", "yuva420p", "blur", ".mp4"),
        ("vp8.webm", "libvpx", "yuva420p", "overlay", ".webm"),
        ("prores.mov", "prores_ks", "yuva444p10le", "cutout", ".mov"),
    ],
)
def test_transparent_pixels_stay_hidden(
    run_predict, tmp_path, name, codec, pixel_format, output_type, suffix
):
    image = create_image().convert("RGBA")
    image.paste((0, 255, 0, 0), (0, 0, 64, 120))
    codec_options = {"auto-alt-ref": "0"} if codec == "libvpx" else {}
    options = {"pixel_format": pixel_format, "codec_options": codec_options}
    video = write_video(tmp_path / name, [image], timestamps_ms=[0], codec=codec, **options)
    output, stderr = run_predict(video, "--output", output_type, suffix=suffix)
    pixels = read_rgba(output)
    assert pixels[:, :56, : 3 if suffix == ".mp4" else 4].max() < 16
    assert pixels[:, 72:].max() > 200
    assert ("transparent pixels are black" in stderr) == (suffix == ".mp4")


def test_container_crop_is_applied(run_predict, tmp_path):
    image = Image.new("RGB", SIZE, "white")
    image.paste("black", (31, 10, 131, 100))
    video = write_video(tmp_path / "input.mp4", [image], timestamps_ms=[0])
    # PyAV cannot write a clean aperture: the width, the height and the center's offset.
    content = bytearray(video.read_bytes())
    aperture_box = struct.pack(">I4s8i", 40, b"clap", 100, 1, 90, 1, 1, 1, -5, 1)
    index_offset = content.rindex(b"moov") - 4
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        offset = content.index(name, index_offset) - 4
        struct.pack_into(">I", content, offset, int.from_bytes(content[offset : offset + 4]) + 40)
    offset = content.index(b"avcC", index_offset) - 4
    video.write_bytes(content[:offset] + aperture_box + content[offset:])
    output, _ = run_predict(video, "--output", "overlay")
    assert read_rgb(output).shape == (90, 100, 3)
    assert read_rgb(output)[..., 1].max() < 40


@pytest.mark.parametrize(
    ("degrees", "is_mirrored"), [(90, False), (180, False), (270, False), (0, True), (90, True)]
)
def test_rotation_is_kept_and_model_input_is_upright(
    run_predict, tmp_path, photo_mask, degrees, is_mirrored
):
    def to_upright(pixels):
        rotated = np.rot90(pixels, degrees // 90)
        return rotated[:, ::-1] if is_mirrored else rotated

    upright = np.asarray(create_image())
    stored = np.rot90(upright[:, ::-1] if is_mirrored else upright, -degrees // 90)
    video = write_video(
        tmp_path / "input.mov",
        [Image.fromarray(stored)],
        timestamps_ms=[0],
        display_rotation=(degrees, is_mirrored),
    )
    background = Image.new("RGB", SIZE, "blue")
    background.paste("lime", (0, 0, 40, 60))
    background.save(tmp_path / "background.png")

    output, _ = run_predict(
        video, "--output", "cutout", "--background", tmp_path / "background.png"
    )

    matrices = [read_frames(path)[0].side_data.get("DISPLAYMATRIX") for path in (video, output)]
    assert bytes(matrices[0] or b"") == bytes(matrices[1] or b"")
    distances = np.abs(to_upright(read_rgb(output)) - background).sum(axis=2)
    assert compute_iou(255 * (distances > 120), photo_mask) > 0.9


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm"])
def test_timing_and_geometry_are_kept_and_location_is_not(run_predict, tmp_path, suffix):
    timestamps = [0, 17, 50, 400, 433, 1000]
    video = write_video(
        tmp_path / "input.mp4",
        timestamps_ms=timestamps,
        audio_codec="aac",
        display_rotation=(-90,),
        sample_aspect_ratio=Fraction(4, 3),
    )
    output, _ = run_predict(video, "--output", "blur", suffix=suffix)

    assert read_times_ms(output) == timestamps
    assert read_frames(output)[0].rotation == -90
    with av.open(video) as source, av.open(output) as container:
        assert "location" in source.metadata
        assert container.duration == pytest.approx(source.duration, abs=30_000)
        assert round(160 * container.streams.video[0].sample_aspect_ratio) == 213
        assert container.streams.audio[0].language == "fra"
        assert not any("location" in key.lower() for key in container.metadata)
    assert b"48.8577" not in output.read_bytes()
    if suffix != ".webm":
        assert read_audio_packets(output) == read_audio_packets(video)
    assert is_replaceable(output)
    assert not is_replaceable(video)


@pytest.mark.parametrize(
    ("input_name", "codec", "layout", "sample_rate", "suffix"),
    [
        ("input.mov", "pcm_s16le", "mono", 8_000, ".mp4"),
        ("input.mkv", "libopus", "stereo", 48_000, ".mov"),
        ("input.mkv", "ac3", "5.1(side)", 44_100, ".webm"),
        ("input.mkv", "mp3", "mono", 11_025, ".mp4"),
    ],
)
def test_unsupported_audio_is_transcoded(
    run_predict, tmp_path, input_name, codec, layout, sample_rate, suffix
):
    audio_options = {"audio_codec": codec, "audio_layout": layout, "sample_rate": sample_rate}
    video = write_video(tmp_path / input_name, timestamps_ms=[0, 960], **audio_options)
    output, stderr = run_predict(video, suffix=suffix)
    assert f"audio is converted to {'opus' if suffix == '.webm' else 'aac'}" in stderr
    assert_has_tone(output, 1)
    with av.open(output) as container:
        assert container.streams.audio[0].cctx.channels == av.AudioLayout(layout).nb_channels


@pytest.mark.parametrize("second_start_ms", [0, 3_600_000])
def test_joined_mpeg_streams_are_continuous(run_predict, tmp_path, second_start_ms):
    options = {"audio_codec": "aac", "codec_options": {"bf": "0"}}
    first = write_video(tmp_path / "first.ts", timestamps_ms=[0, 500, 960], **options)
    second = write_video(
        tmp_path / "second.ts",
        timestamps_ms=[second_start_ms, second_start_ms + 960],
        audio_layout="mono",
        sample_rate=44_100,
        **options,
    )
    output, _ = run_predict(join_files(first, second))
    assert read_times_ms(output) == pytest.approx([0, 500, 960, 1000, 1960], abs=100)
    assert_has_tone(output, 2)


def test_audio_that_starts_late_is_kept(run_predict, tmp_path):
    options = {"audio_codec": "aac", "audio_start_ms": 9_000, "frame_rate": 5}
    video = write_video(tmp_path / "late.ts", timestamps_ms=range(0, 10_001, 200), **options)
    with av.open(video) as container:
        assert container.streams.audio[0].cctx.sample_rate == 0
    output, _ = run_predict(video)
    assert_has_tone(output, 1)
    with av.open(output) as container:
        assert next(container.decode(audio=0)).time == pytest.approx(9, abs=0.1)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "audio_codec", "notice"),
    [
        ("clip.avi", "mjpeg", "yuvj422p", "pcm_s16le", "converted to aac"),
        ("clip.avi", "mpeg4", "yuv420p", "mp3", ""),
        ("clip.MTS", "libx264", "yuv420p", "aac", "converted to aac"),
        ("clip.mpg", "mpeg2video", "yuv420p", "mp2", "converted to aac"),
        ("clip.wmv", "wmv2", "yuv420p", None, ""),
        ("clip.flv", "libx264", "yuv420p", "aac", ""),
        ("clip.mkv", "libx264", "yuv420p10le", None, "10-bit color is reduced"),
        ("clip.mkv", "ffv1", "gray", None, ""),
    ],
)
def test_input_formats(
    run_predict, tmp_path, photo_mask, name, codec, pixel_format, audio_codec, notice
):
    video = write_video(
        tmp_path / name, codec=codec, pixel_format=pixel_format, audio_codec=audio_codec
    )
    output, stderr = run_predict(video, "--output", "blur")
    assert notice in stderr
    times = read_times_ms(output)
    assert np.array_equal(np.diff(times), np.diff(read_times_ms(video)))
    assert times[0] <= 80
    assert np.abs(read_rgb(output) - read_rgb(video))[photo_mask > 250].mean() < 7


@pytest.mark.parametrize(("size", "suffix"), [((161, 119), ".webm"), ((1, 1), ".mp4")])
def test_odd_size_is_kept(run_predict, tmp_path, size, suffix):
    video = write_video(tmp_path / "odd.mkv", [create_image(size)] * 3, codec="ffv1")
    output, stderr = run_predict(video, "--output", "blur", suffix=suffix)
    assert read_rgb(output).shape == (*size[::-1], 3)
    assert ("4:4:4" in stderr) == (suffix == ".mp4")


def test_avi_with_reordered_frames_has_a_constant_frame_rate(run_predict, tmp_path):
    video = write_video(tmp_path / "clip.avi", timestamps_ms=range(0, 240, 40))
    output, _ = run_predict(video)
    assert np.diff(read_times_ms(output)).tolist() == [40] * 5


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_content_trimmed_by_an_edit_list_is_omitted(run_predict, tmp_path, suffix):
    video = write_video(tmp_path / "full.mp4", timestamps_ms=range(0, 720, 40), audio_codec="aac")
    with av.open(video) as source, av.open(tmp_path / "trimmed.mp4", "w") as trimmed:
        streams = [trimmed.add_stream_from_template(stream) for stream in source.streams]
        for packet in source.demux():
            if packet.size:
                offset = round(0.6 / packet.time_base)
                packet.pts, packet.dts = packet.pts - offset, packet.dts - offset
                packet.stream = streams[packet.stream_index]
                trimmed.mux(packet)
    output, _ = run_predict(tmp_path / "trimmed.mp4", suffix=suffix)
    assert read_times_ms(output) == [0, 40, 80]
    assert len(read_audio_packets(output)) * 1024 / SAMPLE_RATE == pytest.approx(0.12, abs=0.05)


def test_write_error_leaves_no_file(assert_refused, video):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        assert_refused(video, "output.mp4: File too large", "--output", "overlay")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_interlaced_input_is_deinterlaced(run_predict, tmp_path):
    video = write_video(tmp_path / "clip.mov", codec_options={"x264-params": "tff=1"})
    output, stderr = run_predict(video)
    assert "deinterlaced" in stderr
    assert read_times_ms(output) == [0, 40, 80]


@pytest.mark.parametrize(
    ("transfer", "signals"), [(18, (0, 0.38, 0.75, 0.9, 1)), (16, (0, 0.38, 0.58, 0.68, 0.75))]
)
def test_hdr_keeps_its_brightness(run_predict, tmp_path, transfer, signals):
    # Black, 18% gray, reference white, and two highlights up to 1000 nits, in HLG and in PQ.
    bars = Image.fromarray(np.uint8(np.kron([signals], np.full((64, 32), 255)).round()))
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer}
    video = write_video(
        tmp_path / "hdr.mov", [bars], timestamps_ms=[0], pixel_format="yuv420p10le", **tags
    )
    output, stderr = run_predict(video, "--output", "blur")
    assert "tone-mapped" in stderr
    (frame,) = read_frames(output)
    assert (frame.colorspace, frame.color_primaries, frame.color_trc) == (1, 1, 1)
    assert read_rgb(output)[32, 16::32, 1] == pytest.approx([0, 109, 222, 246, 255], abs=4)


@pytest.mark.parametrize(
    ("size", "sample_aspect_ratio", "expected_box"),
    [((120, 160), 1, (35, 0, 125, 120)), ((80, 120), 2, (0, 0, 160, 120))],
)
def test_size_change_keeps_the_shape(tmp_path, size, sample_aspect_ratio, expected_box):
    options = {"codec_options": {"bf": "0"}}
    first = write_video(tmp_path / "first.ts", **options)
    second = write_video(
        tmp_path / "second.ts",
        [Image.new("RGB", size, "white")] * 2,
        timestamps_ms=[120, 160],
        sample_aspect_ratio=Fraction(sample_aspect_ratio),
        **options,
    )
    with decoding.open_reader(join_files(first, second), thread_count=1) as reader:
        images = [image for image, _ in reader.read_frames(pytest.fail)]
    assert [image.size for image in images] == [SIZE] * 5
    assert images[-1].getbbox() == expected_box


def test_corrupt_packet_is_skipped_with_a_notice(run_predict, tmp_path):
    video = write_video(tmp_path / "input.mov", codec="png", pixel_format="rgb24")
    with av.open(video) as container:
        offset = container.streams.video[0].index_entries[1].pos
    with video.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(64))
    output, stderr = run_predict(video)
    assert "corrupt frames skipped or concealed: 1" in stderr
    assert read_times_ms(output) == [0, 80]


def test_video_without_a_subject_gives_a_notice(run_predict, tmp_path):
    video = write_video(tmp_path / "blank.mp4", [Image.new("RGB", SIZE, "gray")] * 3)
    output, stderr = run_predict(video)
    assert "no subject found" in stderr
    assert not read_mask(output).any()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("index-last.mp4", {}),
        ("index-first.mp4", {"muxer_options": {"movflags": "faststart"}}),
        ("fragmented.mp4", {"muxer_options": {"movflags": "frag_keyframe+empty_moov"}}),
        ("clip.mkv", {}),
        ("clip.flv", {}),
        ("clip.wmv", {"codec": "wmv2"}),
        ("clip.avi", {"codec": "mjpeg", "pixel_format": "yuvj420p"}),
    ],
)
def test_truncated_file_is_refused(assert_refused, tmp_path, name, options):
    video = write_video(tmp_path / name, **options)
    os.truncate(video, video.stat().st_size * 3 // 4)
    assert_refused(video, "truncated file")


def test_avi_that_is_truncated_in_a_later_chunk_is_refused(assert_refused, tmp_path):
    video = write_video(tmp_path / "clip.avi", codec="mpeg4")
    video.write_bytes(video.read_bytes() + struct.pack("<4sI4s", b"RIFF", 2**30, b"AVIX"))
    assert_refused(video, "truncated file")


def test_frame_is_scaled_like_a_photo():
    frame, photo = FrameImage(create_image((640, 360))), DecodedImage(create_image((640, 360)))
    for box in (None, (101, 33, 400, 200)):
        difference = frame.to_model_input(256, box) - photo.to_model_input(256, box).astype(int)
        assert np.abs(difference).mean() < 1
    box = (101, 33, 640, 200)
    stretched = [np.int16(image.stretch_image(create_image())(box)) for image in (frame, photo)]
    assert np.abs(stretched[0] - stretched[1]).mean() < 1


def test_live_webm_without_a_declared_size_is_accepted(run_predict, tmp_path):
    video = write_video(tmp_path / "live.webm", codec="libvpx", muxer_options={"live": "1"})
    output, _ = run_predict(video)
    assert read_times_ms(output) == [0, 40, 80]


@pytest.mark.parametrize("content", [b"", b"text", b"ffconcat version 1.0\nfile input.mp4\n"])
def test_file_that_is_not_a_video_is_refused(assert_refused, video, content):
    path = video.with_name("other.mp4")
    path.write_bytes(content)
    assert_refused(path, "unsupported video format" if content else "the file is empty")


def test_audio_only_file_is_refused(assert_refused, tmp_path):
    with av.open(tmp_path / "song.mp4", "w") as container:
        stream = container.add_stream("aac", SAMPLE_RATE)
        container.mux(stream.encode(create_tone(100, "stereo")))
    assert_refused(tmp_path / "song.mp4", "has no video stream")


def test_frame_size_limit(assert_refused, video, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_FRAME_PIXELS", 160 * 120 - 1)
    assert_refused(video, "frame size 160x120 exceeds the limit")


def test_invalid_arguments_are_refused(assert_refused, cli, video):
    assert_refused(video, "H.264 does not support transparency", "--output", "cutout")
    assert_refused(video, "crop is not supported for a video", "--output", "crop")
    assert_refused(video, "--refine with --output overlay", "--output", "overlay", "--refine")
    assert_refused(video, "--size is not supported", "--output", "cutout", "--size", "9x9")
    assert_refused(video, "--quality requires JPEG or WebP", "--quality", 80)
    assert_refused(video, "outside", "--point", "160,0")
    assert_refused(video, "requires a directory", "--format", "png")
    assert_refused(ASTRONAUT, "input.mp4 is a video", "--output", "cutout", "--background", video)
    assert_refused(video, "unsupported video suffix '.png'", suffix=".png")
    assert_refused(video.with_name("missing.mp4"), "No such file")
    content = video.read_bytes()
    assert "overwrite the input" in cli("predict", video, "-o", video).err
    assert video.read_bytes() == content


def test_missing_extra_gives_the_install_command(assert_refused, video, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    for name in ("pipeline", "decoding"):
        monkeypatch.delitem(sys.modules, f"lfsal.video.{name}", raising=False)
    assert_refused(video, 'pip install ".[video]"')


@pytest.fixture
def default_sigint_handler():
    """Restore Python's handler: a shell starts background jobs with SIGINT ignored."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.usefixtures("default_sigint_handler")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_leaves_the_previous_output(cli, tmp_path, monkeypatch, signal_number):
    video = write_video(tmp_path / "input.mp4", timestamps_ms=range(0, 800, 40))
    output = tmp_path / "output.mp4"
    output.write_bytes(b"previous")
    run_model = OnnxBackend.run
    call_indices = iter(range(20))

    def run_and_send_signal(backend, pixels):
        if next(call_indices) == 8:
            signal.pthread_kill(threading.main_thread().ident, signal_number)
        return run_model(backend, pixels)

    monkeypatch.setattr(OnnxBackend, "run", run_and_send_signal)
    assert cli("predict", video, "-o", output, "--threads", 1).code == 128 + signal_number
    assert output.read_bytes() == b"previous"
    assert set(tmp_path.iterdir()) == {video, output}


def test_relative_paths_with_colons_are_not_urls(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "take:1.mp4")
    assert cli("predict", "take:1.mp4", "-o", "day:2/take:1.mp4").code == 0
    assert len(read_frames(tmp_path / "day:2" / "take:1.mp4")) == 3


def test_derived_names_and_edited_outputs(cli, tmp_path):
    videos = [write_video(tmp_path / name, timestamps_ms=[0]) for name in ("a.MOV", "b.flv")]
    arguments = ["predict", *videos, "-o", tmp_path / "output"]
    assert cli(*arguments).code == 0
    assert sorted(path.name for path in (tmp_path / "output").iterdir()) == ["a.mov", "b.mp4"]
    with (tmp_path / "output/b.mp4").open("ab") as file:
        file.write(b"edit")
    stderr = cli(*arguments).err
    assert "b.mp4 exists and was not written by lfsal, or was edited" in stderr
    assert "1 of 2 written" in stderr
