"""`lfsal predict` on video files, which the tests generate with PyAV."""

import os
import resource
import signal
import sys
import threading
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageFilter

from helpers import ASTRONAUT, compute_iou
from lfsal.backends.onnx import OnnxBackend
from lfsal.filesystem import is_replaceable
from lfsal.video import decoding, is_video_file, select_output_suffix
from lfsal.video.conversion import get_planes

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
    codec="libx264",
    pixel_format="yuv420p",
    audio_codec=None,
    audio_layout="stereo",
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
        stream = container.add_stream(codec, 25, codec_options)
        encoder = stream.cctx
        encoder.width, encoder.height = images[0].size
        encoder.pix_fmt = pixel_format
        encoder.time_base = Fraction(1, 25 if path.suffix in (".avi", ".mpg") else 1000)
        for name, value in encoder_attributes.items():
            setattr(encoder, name, value)
        if display_rotation:
            stream.set_display_rotation(*display_rotation)
        if audio_codec:
            audio_stream = container.add_stream(audio_codec, SAMPLE_RATE, layout=audio_layout)
            audio_stream.metadata.update(language="fra", title=LOCATION)
            tone = create_tone(timestamps_ms[-1] + 40, audio_layout)
            container.mux(audio_stream.encode(tone) + audio_stream.encode(None))
        for image, timestamp in zip(images, timestamps_ms, strict=True):
            frame = av.VideoFrame.from_image(image)
            frame.colorspace = encoder.colorspace
            frame = frame.reformat(format=pixel_format, dst_color_range=encoder.color_range or 1)
            frame.pts, frame.time_base = timestamp, Fraction(1, 1000)
            for packet in stream.encode(frame):
                container.mux(packet)
        container.mux(stream.encode(None))
    return path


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
    assert np.abs(actual - original)[result.mask > 250].mean() < 4
    blur_error = np.abs(actual - np.asarray(result.blur()))[background].mean()
    assert blur_error < 0.5 * np.abs(actual - original)[background].mean()


def test_overlay_tints_only_the_subject(run_predict, video, photo_mask):
    output, _ = run_predict(video, "--output", "overlay")
    difference = np.abs(read_rgb(output) - read_rgb(video))
    assert difference[photo_mask < 5].mean() < 4
    assert difference[photo_mask > 250].mean() > 20


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
@pytest.mark.parametrize(("matrix", "color_range"), [(1, 1), (1, 2), (6, 1), (6, 2)])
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


def test_webm_cutout_has_alpha_and_no_hidden_background(run_predict, video, photo_mask):
    output, _ = run_predict(video, "--output", "cutout", suffix=".webm")
    decoder = av.CodecContext.create("libvpx-vp9", "r")  # FFmpeg's own decoder ignores alpha.
    with av.open(output) as container:
        frames = [frame for packet in container.demux(video=0) for frame in decoder.decode(packet)]
    assert len(frames) == 3
    pixels = frames[-1].to_ndarray(format="rgba")
    assert compute_iou(pixels[..., 3], photo_mask) > 0.9
    assert pixels[photo_mask == 0].mean() < 2


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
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
    ("input_name", "codec", "layout", "suffix", "expected_codec"),
    [
        ("input.mov", "pcm_s16le", "mono", ".mp4", "aac"),
        ("input.mkv", "libopus", "stereo", ".mov", "aac"),
        ("input.mkv", "ac3", "5.1(side)", ".webm", "opus"),
    ],
)
def test_unsupported_audio_is_transcoded(
    run_predict, tmp_path, input_name, codec, layout, suffix, expected_codec
):
    video = write_video(
        tmp_path / input_name, timestamps_ms=[0, 460], audio_codec=codec, audio_layout=layout
    )
    output, stderr = run_predict(video, suffix=suffix)
    assert f"audio is converted to {expected_codec}" in stderr
    with av.open(output) as container:
        samples = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])
    assert len(samples) == av.AudioLayout(layout).nb_channels
    duration = samples.shape[1] / SAMPLE_RATE
    assert duration == pytest.approx(0.5, abs=0.05)
    assert np.abs(np.fft.rfft(samples[0])).argmax() / duration == pytest.approx(440, abs=3)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "audio_codec", "notice"),
    [
        ("clip.avi", "mjpeg", "yuvj422p", "pcm_s16le", "converted to aac"),
        ("clip.avi", "mpeg4", "yuv420p", "mp3", ""),
        ("clip.MTS", "libx264", "yuv420p", "aac", ""),
        ("clip.mpg", "mpeg2video", "yuv420p", "mp2", "converted to aac"),
        ("clip.wmv", "wmv2", "yuv420p", None, ""),
        ("clip.flv", "libx264", "yuv420p", "aac", ""),
        ("clip.mkv", "libx264", "yuv420p10le", None, "10-bit color is reduced"),
        ("clip.mkv", "ffv1", "gray", None, ""),
        ("clip.mov", "png", "rgba", None, "alpha channel is ignored"),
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


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
@pytest.mark.parametrize("size", [(161, 119), (1, 1)])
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


def test_hdr_input_is_tone_mapped(run_predict, tmp_path, photo_mask):
    hlg_tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 18}
    video = write_video(tmp_path / "hlg.mov", pixel_format="yuv420p10le", **hlg_tags)
    output, stderr = run_predict(video, "--output", "blur")
    assert "tone-mapped" in stderr
    frame = read_frames(output)[0]
    assert (frame.colorspace, frame.color_primaries, frame.color_trc) == (1, 1, 1)
    hlg_luma = get_planes(read_frames(video)[0].reformat(format="yuv420p"))[0][photo_mask > 250]
    sdr_luma = get_planes(frame)[0][photo_mask > 250]
    assert np.corrcoef(hlg_luma, sdr_luma)[0, 1] > 0.97
    assert np.abs(hlg_luma.astype(int) - sdr_luma).mean() > 5


def test_size_change_is_scaled_to_the_first_size(run_predict, tmp_path, photo_mask):
    options = {"codec_options": {"bf": "0"}}
    first = write_video(tmp_path / "first.ts", **options)
    second = write_video(
        tmp_path / "second.ts", [create_image((240, 180))] * 2, timestamps_ms=[120, 160], **options
    )
    first.write_bytes(first.read_bytes() + second.read_bytes())
    output, _ = run_predict(first)
    assert read_times_ms(output) == [0, 40, 80, 120, 160]
    assert compute_iou(read_mask(output, -1), photo_mask) > 0.9


def test_backward_timestamp_jump_is_refused(assert_refused, tmp_path):
    video = write_video(tmp_path / "joined.ts", timestamps_ms=[0, 1000, 2000, 3000])
    video.write_bytes(video.read_bytes() * 2)
    assert_refused(video, "timestamps jump back")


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
        ("clip.mkv", {}),
        ("clip.avi", {"codec": "mjpeg", "pixel_format": "yuvj420p"}),
    ],
)
def test_truncated_file_is_refused(assert_refused, tmp_path, name, options):
    video = write_video(tmp_path / name, **options)
    os.truncate(video, video.stat().st_size * 3 // 4)
    assert_refused(video, "truncated file")


def test_live_webm_without_a_declared_size_is_accepted(run_predict, tmp_path):
    video = write_video(tmp_path / "live.webm", codec="libvpx", muxer_options={"live": "1"})
    output, _ = run_predict(video)
    assert read_times_ms(output) == [0, 40, 80]


@pytest.mark.parametrize("content", [b"", b"text", b"ffconcat version 1.0\nfile input.mp4\n"])
def test_file_that_is_not_a_video_is_refused(assert_refused, video, content):
    path = video.with_name("other.mp4")
    path.write_bytes(content)
    assert_refused(path, "unsupported video format")


def test_audio_only_file_is_refused(assert_refused, tmp_path):
    with av.open(tmp_path / "song.mp4", "w") as container:
        stream = container.add_stream("aac", SAMPLE_RATE)
        container.mux(stream.encode(create_tone(100, "stereo")))
    assert_refused(tmp_path / "song.mp4", "has no video stream")


def test_frame_size_limit(assert_refused, video, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_FRAME_PIXELS", 160 * 120 - 1)
    assert_refused(video, "frame size 160x120 exceeds the limit")


def test_invalid_arguments_are_refused(assert_refused, cli, video):
    assert_refused(video, "write a .webm or pass --background", "--output", "cutout")
    assert_refused(video, "crop is not supported for a video", "--output", "crop")
    assert_refused(video, "unsupported video suffix '.png'", suffix=".png")
    assert_refused(video.with_name("missing.mp4"), "No such file")
    content = video.read_bytes()
    assert "overwrite the input" in cli("predict", video, "-o", video).err
    assert video.read_bytes() == content


def test_missing_extra_gives_the_install_command(assert_refused, video, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "lfsal.video.pipeline", raising=False)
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


def test_suffix_helpers(tmp_path):
    assert is_video_file(tmp_path / "IMG_0001.MOV")
    assert not is_video_file(tmp_path / "._IMG_0001.MOV")
    assert not is_video_file(tmp_path / "photo.jpg")
    assert select_output_suffix(tmp_path / "a.MOV", is_transparent=False) == ".mov"
    assert select_output_suffix(tmp_path / "a.avi", is_transparent=False) == ".mp4"
    assert select_output_suffix(tmp_path / "a.mp4", is_transparent=True) == ".webm"
