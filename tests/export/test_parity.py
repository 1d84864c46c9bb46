"""The parity check, and its effect on `lfsal export`."""

import shutil
import zipfile
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from lfsal.backends import RefinerOutput
from lfsal.backends.checksums import compute_checksum, embed_checksum
from lfsal.backends.tflite import METADATA_FILE_NAME
from lfsal.errors import ModelError
from lfsal.filesystem import MANIFEST_FILE_NAME
from lfsal.model_registry import BUNDLED_MODEL_PATH
from lfsal_export import parity, pipeline
from lfsal_export.formats import AVAILABLE_FORMATS, FORMAT_SUFFIXES
from lfsal_export.parity import (
    MIN_VIEW_COUNT,
    PARITY_TOLERANCES,
    ParityChecker,
    ParityError,
    ParityMetrics,
    create_augmented_views,
)
from lfsal_export.quantization.calibration_data import split_calibration_images
from lfsal_export.sample_images import PARITY_IMAGE_PATHS, SAMPLE_IMAGE_DIRECTORY
from lfsal_training.checkpoint import load_checkpoint, save_checkpoint


def create_checker(run, *arguments):
    return ParityChecker(SimpleNamespace(run=run), *arguments)


class CorruptingConverter:
    """Copies a valid fp32 export of `mobile` and negates one weight tensor. It still loads."""

    def __init__(self, source_path):
        self.source_path = source_path

    def check_compatibility(self, path):
        return []

    def write_model(self, path, model_info, calibration_samples):
        if self.source_path.is_dir():
            shutil.copytree(self.source_path, path)
            weight_path = next(path.rglob("weight.bin"))
        else:
            shutil.copy(self.source_path, path)
            weight_path = path
        content = weight_path.read_bytes()
        weight = load_checkpoint("mobile").model.decoder.context[0].weight.detach().numpy()
        assert weight.tobytes() in content
        weight_path.write_bytes(content.replace(weight.tobytes(), (-weight).tobytes()))
        # A faulty converter's file has a consistent checksum, so only the parity check rejects it.
        if path.suffix == ".tflite":
            with zipfile.ZipFile(path, "r") as archive:
                archive_offset = archive.infolist()[0].header_offset
            flatbuffer = path.read_bytes()[:archive_offset]
            path.write_bytes(flatbuffer)
            with zipfile.ZipFile(path, "a") as archive:
                metadata = model_info.to_json(compute_checksum([flatbuffer]))
                archive.writestr(METADATA_FILE_NAME, metadata)
        else:
            embed_checksum(path)


@pytest.mark.xdist_group("exported")
@pytest.mark.parametrize("format_name", AVAILABLE_FORMATS)
def test_export_rejects_corrupt_weights(cli, exported, tmp_path, monkeypatch, format_name):
    valid_path = exported(f"mobile-fp32{FORMAT_SUFFIXES[format_name]}").path
    monkeypatch.setattr(pipeline, "create_converter", lambda *_: CorruptingConverter(valid_path))

    run = cli("export", "mobile", "-o", tmp_path, "--format", format_name, "--precision", "fp32")

    assert run.code == 1
    assert f"{valid_path.name} not written: max error" in run.err
    assert "FAILED" in run.out
    assert {path.name for path in tmp_path.iterdir()} == {MANIFEST_FILE_NAME, "mobile-export.log"}


def test_export_rejects_constant_reference_masks(cli, tmp_path):
    model = load_checkpoint("mobile").model
    torch.nn.init.constant_(model.head.fuse.bias, -100)
    save_checkpoint(model, tmp_path / "constant.safetensors", name="constant")

    run = cli("export", tmp_path / "constant.safetensors", "-o", tmp_path / "out")

    assert run.code == 1
    assert "requires 3 non-constant reference masks, got 0 of 8" in run.err
    assert not (tmp_path / "out").exists()


def test_parity_check_counts_masks_of_held_out_images(data):
    def segment_synthetic_ellipse(pixels):
        has_dark_border = max(pixels[0].max(), pixels[-1].max()) < 120
        return np.float32(pixels.min(axis=2) > 150) * has_dark_border

    with pytest.raises(ParityError):
        create_checker(segment_synthetic_ellipse, 64)
    held_out_paths = split_calibration_images(data).held_out_paths
    (pixels,) = create_checker(segment_synthetic_ellipse, 64, held_out_paths).reference_input
    assert segment_synthetic_ellipse(pixels).any()


def threshold_red_channel(pixels):
    return np.float32(pixels[..., 0] > 128)


@pytest.fixture
def set_backend(monkeypatch):
    """Return a function that makes the parity check run a callable in place of any file."""

    def patch_open_backend(run, precision):
        backend = SimpleNamespace(run=run, info=SimpleNamespace(precision=precision), native=True)
        monkeypatch.setattr(parity, "open_backend", lambda path, threads: backend)

    return patch_open_backend


@pytest.mark.parametrize(("precision", "expected_count"), [("fp16", 11), ("int8", 66)])
def test_parity_check_runs_held_out_images_and_int8_views(
    data, set_backend, precision, expected_count
):
    distinct_inputs = set()

    def record_input(pixels):
        distinct_inputs.add(pixels.tobytes())
        return threshold_red_channel(pixels)

    set_backend(record_input, precision)
    held_out_paths = split_calibration_images(data).held_out_paths
    metrics = create_checker(threshold_red_channel, 32, held_out_paths).check_file(data).metrics

    assert len(distinct_inputs) == expected_count
    assert (metrics.max_error, metrics.iou) == (0, 1)


@pytest.mark.parametrize(
    "damage_mask",
    [np.fliplr, np.zeros_like, lambda mask: np.roll(mask, 1, axis=0), lambda mask: mask * 0.9],
    ids=["mirrored", "constant", "shifted", "scaled"],
)
def test_int8_parity_check_rejects_damaged_masks(set_backend, tmp_path, damage_mask):
    set_backend(lambda pixels: damage_mask(threshold_red_channel(pixels)), "int8")
    metrics = create_checker(threshold_red_channel, 64).check_file(tmp_path).metrics
    assert metrics.list_failures(PARITY_TOLERANCES["int8"])


def test_int8_parity_check_rejects_one_damaged_image_that_the_mean_hides(set_backend, tmp_path):
    def select_top_half(pixels):
        return np.float32(np.arange(64)[:, None] < np.full(64, 32))

    damaged_views = create_augmented_views(PARITY_IMAGE_PATHS, 64)[0]

    def damage_first_image(pixels):
        is_damaged = any(np.array_equal(pixels, view) for view in damaged_views)
        return np.roll(select_top_half(pixels), 3 * is_damaged, axis=0)

    set_backend(damage_first_image, "int8")
    metrics = create_checker(select_top_half, 64).check_file(tmp_path).metrics
    assert metrics.iou > PARITY_TOLERANCES["int8"].min_iou
    assert "IoU 0.850 on one image is below 0.9" in metrics.list_failures(PARITY_TOLERANCES["int8"])


@pytest.mark.parametrize("damaged_name", RefinerOutput._fields)
def test_refiner_parity_check_covers_every_output(monkeypatch, tmp_path, damaged_name):
    def refine(pixels, logits):
        return RefinerOutput(logits, np.float32(pixels), 1 - logits)

    def refine_with_damage(pixels, logits):
        output = refine(pixels, logits)
        return output._replace(**{damaged_name: 0.99 * getattr(output, damaged_name)})

    info = SimpleNamespace(precision="fp16")
    backend = SimpleNamespace(refine=refine_with_damage, info=info, native=True)
    monkeypatch.setattr(parity, "open_backend", lambda path, threads: backend)
    checker = ParityChecker(SimpleNamespace(refine=refine), 32, (), threshold_red_channel)
    assert checker.check_file(tmp_path).metrics.list_failures(PARITY_TOLERANCES["fp16"])


def test_coreml_is_judged_on_cpu_and_other_compute_units_are_reported(monkeypatch, tmp_path):
    def create_backend(run):
        return SimpleNamespace(run=run, info=SimpleNamespace(precision="fp16"), native=True)

    cpu_backend = create_backend(threshold_red_channel)
    other_backends = {
        "CPU_AND_GPU": create_backend(lambda pixels: np.full((32, 32), 0.5)),
        "CPU_AND_NE": create_backend(Mock(side_effect=ModelError("output contains NaN"))),
    }
    monkeypatch.setattr(parity, "open_parity_backends", lambda path: (cpu_backend, other_backends))

    report = create_checker(threshold_red_channel, 32).check_file(tmp_path / "model.mlpackage")

    assert report.metrics.max_error == 0
    np.testing.assert_equal(report.compute_unit_errors, {"CPU_AND_GPU": 0.5, "CPU_AND_NE": np.nan})


def test_reference_input_is_bundled_even_if_held_out_mask_is_more_certain(data):
    def segment_with_uncertain_photos(pixels):
        has_dark_border = max(pixels[0].max(), pixels[-1].max()) < 120
        return threshold_red_channel(pixels) * (1 if has_dark_border else 0.8)

    held_out_paths = split_calibration_images(data).held_out_paths
    checker = create_checker(segment_with_uncertain_photos, 64, held_out_paths)
    assert segment_with_uncertain_photos(*checker.reference_input).max() < 1


def test_augmented_views_are_deterministic():
    views = create_augmented_views(PARITY_IMAGE_PATHS, 32)
    assert np.shape(views) == (8, MIN_VIEW_COUNT // 8 - 1, 32, 32, 3)
    np.testing.assert_array_equal(views, create_augmented_views(PARITY_IMAGE_PATHS, 32))


def test_parity_check_rejects_mismatched_output_shape():
    checker = create_checker(lambda pixels: np.tri(16, dtype=np.float32), 256)
    with pytest.raises(ParityError, match=r"is \(256, 256\), expected \(16, 16\)"):
        checker.check_file(BUNDLED_MODEL_PATH)


@pytest.mark.parametrize("precision", PARITY_TOLERANCES)
def test_nan_metrics_fail(precision):
    metrics = ParityMetrics(np.nan, np.nan, np.nan, np.nan, latency_ms=None)
    assert len(metrics.list_failures(PARITY_TOLERANCES[precision])) == 4


def test_failures_name_metric_value_and_tolerance():
    metrics = ParityMetrics(
        max_error=0.9, mean_error=0.02, iou=0.95, min_image_iou=0.92, latency_ms=None
    )
    assert metrics.list_failures(PARITY_TOLERANCES["int8"]) == [
        "mean error 0.02 exceeds 0.01",
        "IoU 0.950 is below 0.97",
    ]


def test_parity_image_paths_match_directory():
    assert sorted((SAMPLE_IMAGE_DIRECTORY / "parity").glob("*.jpg")) == PARITY_IMAGE_PATHS
