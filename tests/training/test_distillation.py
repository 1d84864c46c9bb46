import json

import numpy as np
import pytest
import segmentation_models_pytorch as smp
import torch
from PIL import Image

import lfsal
from helpers import (
    ROOT,
    TINY,
    TINY_RGB_TEACHER,
    TINY_TEACHER,
    compute_iou,
    create_dataset,
    make_ellipse_sample,
)
from lfsal_export.pipeline import export
from lfsal_training.checkpoint import load_checkpoint, save_checkpoint
from lfsal_training.config.data import AugmentationConfig, RenderConfig
from lfsal_training.config.schema import DistillationConfig
from lfsal_training.data.dataset import TrainingDataset
from lfsal_training.data.loading import load_dataset
from lfsal_training.data.sampler import SampleKey
from lfsal_training.distillation import teacher_cache
from lfsal_training.distillation.schemes import SCHEME_OUTPUTS, resolve_loss_weights
from lfsal_training.distillation.teacher_cache import TeacherCache, cache_teacher_outputs
from lfsal_training.models import create_model
from lfsal_training.models.base import ModelOutput
from lfsal_training.recipe import load_recipe
from lfsal_training.trainer import train


def create_untrained_teacher(directory, recipe="focal-light", *changes):
    path = directory / "teacher.safetensors"
    save_checkpoint(load_recipe(recipe, [*TINY_TEACHER, *changes]).model.build(), path, name="t")
    return load_checkpoint(path)


def create_unet():
    torch.manual_seed(0)
    return smp.Unet("resnet18", 3, encoder_weights=None, decoder_channels=(16, 16, 8))


def test_teacher_cache_is_reused_until_its_key_changes(data, tmp_path, monkeypatch):
    teacher = create_untrained_teacher(tmp_path)
    run_inference = teacher_cache.run_inference
    labeled_samples = []

    def record_inference(model, *batch):
        labeled_samples.extend(batch)
        return run_inference(model, *batch)

    def count_teacher_calls(teacher, **render_options):
        labeled_samples.clear()
        samples = load_dataset(data, "train")[:2]  # As in a new run: a sample is hashed once.
        cache_teacher_outputs(teacher, samples, RenderConfig(**render_options))
        return len(labeled_samples)

    monkeypatch.setattr(teacher_cache, "run_inference", record_inference)
    assert count_teacher_calls(teacher) == 2
    assert count_teacher_calls(teacher) == 0
    assert count_teacher_calls(teacher, layers=3) == 2
    assert count_teacher_calls(create_untrained_teacher(tmp_path)) == 2
    make_ellipse_sample(99)[0].save(data / "images/0000.jpg")
    assert count_teacher_calls(teacher) == 1
    monkeypatch.setattr(teacher_cache, "TEACHER_CACHE_VERSION", 0)
    assert count_teacher_calls(teacher) == 2


def test_teacher_cache_recomputes_missing_entries(data, tmp_path):
    teacher = create_untrained_teacher(tmp_path)
    samples = load_dataset(data, "train")
    paths = cache_teacher_outputs(teacher, samples, RenderConfig())
    expected_contents = [path.read_bytes() for path in paths]
    for path in paths[1::2]:
        path.unlink()
    cache_teacher_outputs(teacher, samples, RenderConfig(), start_fraction=0.5)
    assert [path.read_bytes() for path in paths] == expected_contents


def test_cached_teacher_logits_follow_augmentation(data, tmp_path, monkeypatch):
    def predict_ground_truth(model, arrays):
        logits = torch.tensor(arrays["mask"][None, None, ..., 0] / 25.5 - 5)
        return ModelOutput(logits, logits.expand(1, 12, -1, -1), torch.arange(12.0)[None])

    monkeypatch.setattr(teacher_cache, "run_inference", predict_ground_truth)
    teacher = create_untrained_teacher(tmp_path, "focal-light", "model.size=256")
    samples = load_dataset(data, "train")[:1]
    dataset = TrainingDataset(
        samples,
        AugmentationConfig(rotate=40, negative_probability=0.3),
        seed=0,
        teacher_outputs=TeacherCache(cache_teacher_outputs(teacher, samples, RenderConfig())),
        teacher_fields=SCHEME_OUTPUTS,
    )
    items = [dataset[SampleKey(0, epoch, 192)] for epoch in range(30)]
    assert {item["has_teacher_output"].item() for item in items} == {0, 1}
    for item in items:
        assert item["has_teacher_output"].item() == item["mask"].any()
        if item["has_teacher_output"]:
            mask = Image.fromarray(item["mask"][..., 0]).reduce(4)
            assert compute_iou((item["teacher_logits"][..., 0] > 0) * 255, mask) > 0.96
            assert compute_iou((item["teacher_slice_logits"][..., 11] > 0) * 255, mask) > 0.96
            assert item["teacher_attention_logits"].ravel().tolist() == list(range(12))


def test_unsupported_schemes_are_refused(tmp_path):
    student = load_recipe("mobile", TINY).model.build()
    teacher = create_untrained_teacher(tmp_path, "gfrnet-light", "model.variant=M0").model
    assert resolve_loss_weights(DistillationConfig(), student, teacher) == {"mfd": 1, "sfd": 1}
    assert resolve_loss_weights(DistillationConfig(sfd=3), student, teacher) == {"sfd": 3}
    with pytest.raises(lfsal.LfsalError, match=r"distil\.afd=1 requires attention"):
        resolve_loss_weights(DistillationConfig(afd=1), student, teacher)
    with pytest.raises(lfsal.LfsalError, match="--teacher"):
        resolve_loss_weights(DistillationConfig(mfd=1), student, None)


def test_rgb_teacher_distills_by_sfd(data, tmp_path):
    teacher = train(load_recipe("large", TINY_RGB_TEACHER), [data], tmp_path / "teacher")
    recipe = load_recipe("mobile", [*TINY, f"distil.teacher={teacher}"])
    record = load_checkpoint(train(recipe, [data], tmp_path / "student")).header.training
    assert record["schemes"] == {"sfd": 1}
    assert record["validation"]["sfd"] > 0
    assert str(tmp_path) not in json.dumps(record)


def test_custom_model_without_features_gains_no_parameters():
    network = create_unet()
    model = create_model(load_recipe("wrapped", ["model.size=64"]).model, network=network)
    assert list(model.parameters()) == list(network.parameters())
    assert model.schemes == ("sfd",)


@pytest.mark.parametrize(
    ("features", "formats", "precisions"),
    [
        (None, ["onnx"], ["fp32"]),
        ("decoder", ["onnx"], ["int8"]),
        pytest.param("decoder", None, None, marks=pytest.mark.exhaustive),
    ],
)
def test_custom_model_is_distilled_and_exported(tmp_path, features, formats, precisions):
    data = create_dataset(tmp_path / "data", 24)
    teacher = ROOT / "tests/fixtures/format_v1/checkpoints/student.safetensors"
    changes = ["model.size=64", "train.batch=4", "train.epochs=14", "train.lr=0.01"]
    changes += [f"model.features={features}"] if features else []
    recipe = load_recipe("wrapped", [*changes, f"distil.teacher={teacher}"])
    path = train(recipe, [data], tmp_path / "run", network=create_unet())

    with pytest.raises(lfsal.ModelError, match="network="):
        load_checkpoint(path)
    checkpoint = load_checkpoint(path, network=create_unet())
    expected_schemes = {"mfd", "afd", "sfd"} if features else {"sfd"}
    assert set(checkpoint.header.training["schemes"]) == expected_schemes
    results = export(checkpoint, tmp_path / "models", formats, precisions, data=data)
    assert [result.failures for result in results] == [[]] * len(results)
    image, mask = make_ellipse_sample(1000)
    assert compute_iou(lfsal.load(results[0].path).predict(np.asarray(image)).mask, mask) > 0.85
