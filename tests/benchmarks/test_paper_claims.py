"""`lfsal claims`."""

import json

import torch

from helpers import create_dataset
from lfsal_benchmarks import paper_claims
from lfsal_benchmarks.paper_claims import Measurements, evaluate_paper_claims


def test_sizes_and_speedups_get_verdicts_but_frame_rates_do_not():
    latencies = {"focal": 80, "vgg16": 20, "resnet18": 10}
    measurements = Measurements(
        mb={"focal": 92, "vgg16": 60, "resnet18": 47},
        cpu_ms=latencies,
        gpu_ms=latencies,
        gpu_peak_mb={"focal": 900},
    )
    rows = list(evaluate_paper_claims(measurements))

    def get_verdicts(substring):
        return [row["verdict"] for row in rows if substring in row["claim"]]

    assert get_verdicts("is 47 MB") == get_verdicts("83%") == ["does not hold", "holds"]
    assert get_verdicts("7.5 times") == ["does not hold"] * 2 + ["holds"] * 2
    assert set(get_verdicts("runs at")) == {"shown, not judged"}
    assert get_verdicts("as fast as ATAFNet") == ["not measured"]
    assert [row["measured"] for row in rows[1:3]] == ["12.5 FPS", "12.5 FPS, 900 MB of GPU memory"]


def test_claims_on_cpu_verifies_sizes_and_omits_gpu_rows(cli, monkeypatch):
    # One forward pass of the teacher takes ten seconds.
    monkeypatch.setattr(
        paper_claims, "measure_median_latencies", lambda functions, **_: dict.fromkeys(functions, 1)
    )
    build_model = paper_claims._build_untrained_model

    def build_model_without_weights(recipe_name):
        with torch.device("meta"):
            return build_model(recipe_name)

    monkeypatch.setattr(paper_claims, "_build_untrained_model", build_model_without_weights)
    result = json.loads(cli("claims", "--threads", 1, "--json").out)
    verdicts = {row["claim"]: row["verdict"] for row in result["claims"]}
    assert verdicts["The teacher is 92.5 MB"] == "holds"
    assert verdicts["The ResNet18 student is 47 MB"] == "holds"
    assert verdicts["The VGG16 student is 47 MB"] == "does not hold"
    assert not any("GPU" in claim for claim in verdicts)
    assert list(result["measured"]) == ["mb", "cpu_ms", "gpu_ms", "gpu_peak_mb"]
    assert "untrained" in result["method"]


def test_claims_scores_rgb_models_and_focal_teachers_apart(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(paper_claims, "verify_claims", lambda *_, **__: {"claims": []})
    installed_names = ["mobile", "shufflenet", "focal-light", "refiner"]
    monkeypatch.setattr(paper_claims, "list_pretrained_checkpoints", lambda: installed_names)
    monkeypatch.setattr(
        "lfsal_benchmarks.comparison.evaluation.identify_test_set", lambda *_: "LFSD"
    )

    run = cli("claims", "--data", create_dataset(tmp_path, count=1), "--json")

    tables = json.loads(run.out)["accuracy"]
    rgb_rows = tables["rgb"]["rows"]
    measured_methods = {row["method"] for row in rgb_rows if row["scores"] == "measured"}
    assert measured_methods == {"mobile", "shufflenet"}
    assert len(rgb_rows) == 2 + 4 + 8 + 25 + 13
    assert "DUTS-TR" in " ".join(tables["rgb"]["notes"])
    teacher_rows = tables["focal_stack"]["rows"]
    assert [row["method"] for row in teacher_rows] == ["focal-light"]
    assert "rendered from synthetic depth" in tables["focal_stack"]["notes"][-1]


def test_claims_rejects_invalid_dataset_before_timing(cli, tmp_path):
    run = cli("claims", "--data", tmp_path / "missing")
    assert run.code == 1
    assert "Measuring" not in run.err


def test_claims_rejects_unavailable_cuda_device(cli, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert "device cuda is not available" in cli("claims", "--device", "cuda").err
