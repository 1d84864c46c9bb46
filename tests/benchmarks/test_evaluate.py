"""`lfsal evaluate`."""

import csv
import dataclasses
import json
import os
import shutil
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from helpers import ROOT, create_dataset, require_research_data
from lfsal.image.encoding import save_image
from lfsal.model_registry import BUNDLED_MODEL_PATH
from lfsal.predictor import Predictor
from lfsal_benchmarks.accuracy import EvaluationDataset, SaliencyEvaluator, load_model
from lfsal_benchmarks.comparison.evaluation import plan_evaluations
from lfsal_benchmarks.comparison.figures import plot_curves, plot_masks
from lfsal_training.inference.forward import logits_to_mask

REPORT_FILE_NAMES = {"table.md", "table.csv", "table.tex", "curves.png", "curves.pdf", "masks.png"}


def run_evaluate(cli, *arguments):
    run = cli("evaluate", *arguments, "--json")
    assert run.code == 0, run.err
    return json.loads(run.out)


def test_evaluate_matches_matlab_reference(cli):
    dataset_directory = require_research_data("metric-check")
    scores = run_evaluate(cli, dataset_directory, "--maps", dataset_directory / "maps")
    expected = {
        "images": 300,
        "s_measure": 0.751368,
        "mae": 0.121322,
        "max_f": 0.803765,
        "max_f_of_mean_pr": 0.843922,
    }
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-6)


def test_evaluate_resizes_maps_to_mask_size(cli, data, tmp_path):
    for path in (data / "masks").iterdir():
        Image.open(path).resize((320, 240), Image.Resampling.NEAREST).save(tmp_path / path.name)
    scores = run_evaluate(cli, data, "--maps", tmp_path)
    assert min(scores[key] for key in ("s_measure", "weighted_f", "max_f", "max_e")) > 0.95
    assert scores["mae"] < 0.01


def test_evaluate_rejects_missing_map(cli, data, tmp_path):
    Image.new("L", (8, 8)).save(tmp_path / "0000.png")
    run = cli("evaluate", data, "--maps", tmp_path)
    assert run.code == 1
    assert "0001.jpg has no matching saliency map" in run.err


def test_model_scores_equal_scores_of_predicted_masks(cli, data, tmp_path):
    maps_directory = tmp_path / "maps"
    # This model finds every ellipse, so `predict` writes no empty mask in place of a faint one.
    model_path = ROOT / "tests/fixtures/format_v1/checkpoints/student.safetensors"
    cli("predict", data / "images", "-o", maps_directory, "--model", model_path)
    map_scores = run_evaluate(cli, data, "--maps", maps_directory)
    model_scores = run_evaluate(cli, data, "--model", model_path)
    assert run_evaluate(cli, data, "--model", "mobile")["model"].endswith("mobile.safetensors")
    assert model_scores["s_measure"] == pytest.approx(map_scores["s_measure"])


def test_evaluate_writes_maps_and_per_image_scores(cli, data, tmp_path):
    for path in (data / "images/0000.jpg", data / "masks/0000.png"):
        path.rename(path.with_stem("=1+1"))
    options = ["--save-maps", tmp_path / "maps", "--per-image", tmp_path / "scores.csv"]

    scores = run_evaluate(cli, data, "--model", BUNDLED_MODEL_PATH, *options)

    rows = list(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines()))
    assert sum(float(row["mae"]) for row in rows) / 10 == pytest.approx(scores["mae"])
    assert rows[-1]["image"] == "'=1+1"
    assert Image.open(tmp_path / "maps/=1+1.png").size == (80, 60)


def test_maps_of_equal_stems_mirror_their_directories(cli, tmp_path):
    root = tmp_path / "data"
    for name in ("day1", "day2"):
        create_dataset(root, 1, f"images/{name}", f"masks/{name}")
    Image.new("L", (80, 60), 255).save(root / "masks/day2/0000.png")
    run_evaluate(cli, root, "--maps", root / "masks", "--save-maps", tmp_path / "maps")
    scores = run_evaluate(cli, root, "--maps", tmp_path / "maps")
    assert (scores["images"], scores["mae"], scores["iou"]) == (2, 0, 1)


@pytest.mark.filterwarnings("error::UserWarning")
def test_missing_glyphs_are_reported_in_one_line(cli, tmp_path):
    root = create_dataset(tmp_path / "data", 1)
    # No font has the last character, which is unassigned.
    maps_directory = shutil.copytree(root / "masks", tmp_path / "方法メソッド방법\u0378")
    run = cli("evaluate", root, "--maps", maps_directory, "-o", tmp_path / "report")
    assert run.code == 0
    assert run.err.count("their fonts lack") == 1


def test_evaluator_does_not_zero_map_with_maximum_below_half(data, predictor):
    def predict_faint_map(model_input):
        return (model_input.min(axis=2) > 130).astype(np.float32) * 0.3

    backend = SimpleNamespace(info=predictor.info, runtime="fake", run=predict_faint_map)
    faint_predictor = Predictor(predictor.path, backend=backend)
    assert not faint_predictor.predict(data / "images/0000.jpg").mask.any()
    evaluator = SaliencyEvaluator.from_model(faint_predictor, EvaluationDataset(data))
    assert evaluator.accumulate_metrics().compute()["s_measure"] > 0.9


def test_logits_to_mask_does_not_zero_map_with_maximum_below_half():
    output = SimpleNamespace(logits=torch.full((1, 1, 8, 8), 0.2).logit())
    model = SimpleNamespace(config=SimpleNamespace(size=32))
    assert logits_to_mask(output, model, (40, 30)).getextrema() == (51, 51)


def test_evaluate_scores_every_source_in_order(cli, data, tmp_path):
    sources = ["--maps", data / "masks", "--model", BUNDLED_MODEL_PATH, "--maps", data / "images"]
    outputs = ["--save-maps", tmp_path / "maps", "--per-image", tmp_path / "scores.csv"]

    results = run_evaluate(cli, data, *sources, *outputs)

    assert [result["method"] for result in results] == ["masks", "mobile.onnx", "images"]
    assert results[2] == run_evaluate(cli, data, *sources[4:])
    rows = list(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines()))
    assert [row["source"] for row in rows[::10]] == list(map(str, sources[1::2]))
    assert len(rows) == len(list(tmp_path.glob("maps/*/*.png"))) == 30
    assert cli("evaluate", data, *sources[:2], *sources[4:]).out.count("measured") == 2


@pytest.mark.parametrize(
    "name", ["list.txt", "model.onnx", "maps/0000.png", "data/images/0000.jpg", "data/masks.toml"]
)
def test_per_image_does_not_overwrite_input(cli, data, tmp_path, name):
    (tmp_path / "list.txt").write_text("0000\n")
    (data / "masks.toml").write_text('orientation = "stored"')
    model_path = shutil.copy(BUNDLED_MODEL_PATH, tmp_path / "model.onnx")
    maps_directory = shutil.copytree(data / "masks", tmp_path / "maps")
    original_content = (tmp_path / name).read_bytes()

    dataset = f"{data}@{tmp_path / 'list.txt'}"
    sources = ["--maps", maps_directory, "--model", model_path]
    run = cli("evaluate", dataset, *sources, "--per-image", tmp_path / name, "--overwrite")

    assert run.code == 1
    assert "would overwrite the input file" in run.err
    assert (tmp_path / name).read_bytes() == original_content


def test_save_maps_does_not_overwrite_input_that_lfsal_wrote(cli, data):
    for path in (data / "masks").iterdir():
        save_image(Image.open(path), path)
    options = ["--save-maps", data / "masks", "--overwrite"]
    run = cli("evaluate", data, "--model", BUNDLED_MODEL_PATH, *options)
    assert run.code == 1
    assert "would overwrite the input file" in run.err


def test_save_maps_replaces_other_file_only_with_overwrite(cli, data, tmp_path):
    (tmp_path / "0003.png").write_text("notes")
    arguments = ["evaluate", data, "--maps", data / "masks", "--save-maps", tmp_path]
    assert "pass --overwrite" in cli(*arguments).err
    assert (tmp_path / "0003.png").read_text() == "notes"
    assert not (tmp_path / "0000.png").exists()
    assert cli(*arguments, "--overwrite").code == 0
    assert cli(*arguments).code == 0


@pytest.mark.skipif(sys.platform != "linux", reason="requires arbitrary bytes in file names")
def test_evaluate_supports_latin_1_file_name(cli, data, tmp_path):
    stem = os.fsdecode(b"caf\xe9")
    for path in (data / "images/0000.jpg", data / "masks/0000.png"):
        path.rename(path.with_stem(stem))
    options = ["--save-maps", tmp_path / "maps", "--per-image", tmp_path / "scores.csv"]
    run_evaluate(cli, data, "--maps", data / "masks", *options)
    assert (tmp_path / "scores.csv").read_text("utf-8").splitlines()[-1].startswith("caf\\xe9,")
    assert (tmp_path / f"maps/{stem}.png").exists()


@pytest.mark.parametrize("has_images", [True, False])
def test_evaluate_pairs_cutout_maps_with_suffixed_masks(cli, data, tmp_path, has_images):
    for path in list((data / "masks").iterdir()):
        cutout = Image.open(data / f"images/{path.stem}.jpg")
        cutout.putalpha(Image.open(path))
        save_image(cutout, tmp_path / "maps" / path.name)
        path.rename(path.with_stem(f"{path.stem}_mask"))
    if not has_images:
        shutil.rmtree(data / "images")
    assert run_evaluate(cli, data, "--maps", tmp_path / "maps")["mae"] == 0


@pytest.fixture
def two_datasets(tmp_path):
    """Return two datasets with equal sample names, and perfect maps in one subdirectory each."""
    first = create_dataset(tmp_path / "first", count=2)
    second = create_dataset(tmp_path / "$second_", count=3)
    for path in [*second.glob("images/*"), *second.glob("masks/*")]:
        Image.open(path).rotate(180).save(path)
    for dataset in (first, second):
        shutil.copytree(dataset / "masks", tmp_path / "_perfect" / dataset.name.upper())
    return first, second, tmp_path / "_perfect"


def test_report_compares_sources_on_several_datasets(cli, two_datasets, tmp_path):
    *datasets, maps_directory = two_datasets
    sources = ["--model", BUNDLED_MODEL_PATH, "--maps", maps_directory]
    outputs = ["-o", tmp_path / "report", "--per-image", tmp_path / "scores.csv"]

    results = run_evaluate(cli, *datasets, *sources, *outputs, "--device", "cpu")

    assert [(result["data"], result["method"], result["images"]) for result in results] == [
        ("first", "mobile.onnx", 2),
        ("first", "_perfect", 2),
        ("$second_", "mobile.onnx", 3),
        ("$second_", "_perfect", 3),
    ]
    assert results[1]["mae"] == results[3]["mae"] == 0
    assert {path.name for path in tmp_path.glob("report/[!.]*")} == REPORT_FILE_NAMES
    records = list(csv.DictReader((tmp_path / "report/table.csv").read_text().splitlines()))
    assert [float(row["s_measure"]) for row in records] == [row["s_measure"] for row in results]
    assert "quoted" not in (tmp_path / "report/table.md").read_text("utf-8")
    image_records = csv.DictReader((tmp_path / "scores.csv").read_text().splitlines())
    assert [row["data"] for row in image_records] == ["first"] * 4 + ["$second_"] * 6


def test_figures_show_each_method_with_its_own_curves_and_masks(two_datasets):
    first, _, maps_directory = two_datasets
    evaluations = plan_evaluations([first], [maps_directory, first / "images"])
    results = [evaluation.run() for evaluation in evaluations]

    curves = plot_curves([results])
    masks = plot_masks([evaluations])

    assert [text.get_text() for text in curves.legends[0].texts] == ["_perfect", "images"]
    precision_axes, f_axes = curves.axes
    assert precision_axes.lines[0].get_xydata()[1:].min() == 1
    maxima = [line.get_ydata().max() for line in f_axes.lines]
    assert maxima == [result.to_row()["max_f"] for result in results]
    titles = [axes.get_title() for axes in masks.axes[:4]]
    assert titles == ["image", "ground truth", "_perfect", "images"]
    _, ground_truth, perfect_map, other_map = (
        axes.images[0].get_array() for axes in masks.axes[4:]
    )
    assert np.array_equal(ground_truth, perfect_map)
    assert not np.array_equal(ground_truth, other_map)


def test_saved_maps_of_several_datasets_give_the_same_scores(cli, two_datasets, tmp_path):
    *datasets, _ = two_datasets
    options = ["--model", BUNDLED_MODEL_PATH, "--save-maps", tmp_path / "saved"]
    expected = [row["s_measure"] for row in run_evaluate(cli, *datasets, *options)]
    actual = [
        row["s_measure"] for row in run_evaluate(cli, *datasets, "--maps", tmp_path / "saved")
    ]
    assert actual == expected


def test_evaluate_rejects_one_map_for_samples_of_two_datasets(cli, two_datasets):
    first, second, _ = two_datasets
    run = cli("evaluate", first, second, "--maps", second / "masks")
    assert run.code == 1
    assert "several datasets have a sample named 0000" in run.err


def test_evaluate_distinguishes_sources_with_equal_file_names(cli, data, tmp_path):
    copy_path = shutil.copytree(data / "masks", tmp_path / "copy@1/masks")
    sources = ["--maps", data / "masks", "--maps", copy_path, "--maps", copy_path]
    methods = [result["method"] for result in run_evaluate(cli, data, *sources)]
    assert methods == ["data/masks", "copy@1/masks", "copy@1/masks (2)"]


def test_report_is_checked_before_any_output_is_written(cli, data, tmp_path):
    arguments = ["evaluate", data, "--maps", data / "masks", "-o", tmp_path]
    run = cli(*arguments, "--per-image", tmp_path / "table.csv")
    assert "two outputs would both be written" in run.err

    (tmp_path / "table.tex").write_text("draft")
    run = cli(*arguments)
    assert (run.code, run.out) == (1, "")
    assert "pass --overwrite" in run.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "table.tex"]


def test_evaluate_rejects_unavailable_device(cli, data):
    run = cli("evaluate", data, "--model", "mobile", "--device", "cuda")
    assert run.code == 1
    assert "device cuda is not available" in run.err


def test_samples_are_scored_concurrently_and_kept_in_order(data):
    evaluator = SaliencyEvaluator.from_maps(data / "images", EvaluationDataset(data))
    second_sample_finished = threading.Event()

    def get_first_map_last(sample, size):
        if sample.name == "0000":
            assert second_sample_finished.wait(timeout=30)
        elif sample.name == "0002":
            second_sample_finished.set()
        return evaluator.get_saliency_map(sample, size)

    reordering_evaluator = dataclasses.replace(evaluator, get_saliency_map=get_first_map_last)
    actual = reordering_evaluator.accumulate_metrics(worker_count=2)
    expected = evaluator.accumulate_metrics(worker_count=1)
    assert actual.get_per_image_scores() == expected.get_per_image_scores()
    assert actual.compute() == expected.compute()


def test_tflite_scores_do_not_depend_on_worker_count(data):
    model = load_model(ROOT / "weights/mobile-int8.tflite")
    evaluator = SaliencyEvaluator.from_model(model, EvaluationDataset(data))
    expected = evaluator.accumulate_metrics(worker_count=1).compute()
    assert evaluator.accumulate_metrics(worker_count=3).compute() == expected
