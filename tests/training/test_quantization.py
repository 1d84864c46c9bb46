import numpy as np
import pytest
import torch
from torch import nn

import lfsal
from helpers import TINY, create_dataset
from lfsal.image.decoding import DecodedImage
from lfsal_export.formats import create_converter
from lfsal_export.quantization.calibration_data import create_calibration_samples
from lfsal_training.checkpoint import load_checkpoint, save_checkpoint
from lfsal_training.data.dataloader import collate_samples
from lfsal_training.quantization import (
    ActivationQuantizer,
    FakeQuantize,
    compute_quantization_error,
    fake_quantize_on_cpu,
)
from lfsal_training.recipe import load_recipe
from lfsal_training.trainer import train


def create_relu_network():
    network = nn.Sequential(
        nn.Conv2d(1, 1, 1, bias=False), nn.ReLU(), nn.Conv2d(1, 1, 1, bias=False)
    )
    nn.init.constant_(network[0].weight, 1)
    nn.init.constant_(network[2].weight, 3)
    return network


def make_ramp():
    return torch.linspace(1e-4, 1, 10_000).view(1, 1, 100, 100)


def test_fake_quantize_rounds_to_8_bits_out_of_place():
    x = make_ramp()
    quantized = FakeQuantize()(x)
    assert 128 <= len(quantized.unique()) <= 256
    assert (quantized - x).abs().max() <= 1 / 255
    assert torch.equal(x, make_ramp())


@pytest.mark.parametrize("zero_point", [0, 40])
def test_cpu_kernel_matches_pytorchs_values_and_gradients(zero_point):
    x = (torch.arange(-400.0, 1400) / 20 + 0.01).requires_grad_()
    actual = fake_quantize_on_cpu(x, 0.25, zero_point)
    expected = torch.fake_quantize_per_tensor_affine(x, 0.25, zero_point, 0, 255)
    assert torch.equal(actual, expected)
    assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (actual, expected)))


def test_fake_quantize_clips_outliers_to_the_observed_range():
    fake_quantize = FakeQuantize()
    fake_quantize(make_ramp())
    assert fake_quantize(10 * make_ramp()).max() < 4


def test_gradient_passes_through_relu_outputs_that_round_to_zero():
    network = create_relu_network()
    x = make_ramp().requires_grad_()
    with ActivationQuantizer(network).attach(network):
        output = network(x)
    assert (output == 0).sum() > 10
    assert (torch.autograd.grad(output.sum(), x)[0] == 3).all()


def test_quantizer_covers_frozen_layers_and_detaches_afterwards():
    network = create_relu_network().requires_grad_(False)
    with ActivationQuantizer(network).attach(network):
        assert len(network(make_ramp()).unique()) <= 256
    assert len(network(make_ramp()).unique()) > 5000


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return create_dataset(tmp_path_factory.mktemp("dataset"), 24)


@pytest.fixture(scope="module")
def trained_path(dataset, tmp_path_factory):
    changes = [*TINY, "train.epochs=10", "train.lr=0.02", "train.int8_from=1"]
    return train(load_recipe("mobile", changes), [dataset], tmp_path_factory.mktemp("run"))


def measure_int8_error(checkpoint_path, dataset):
    checkpoint = load_checkpoint(checkpoint_path)
    image_paths = sorted(dataset.glob("images/*"))
    int8_path = checkpoint_path.with_suffix(".onnx")
    calibration_samples = create_calibration_samples(image_paths[:12], 64)
    converter = create_converter("onnx", checkpoint.model, 64)
    converter.write_model(int8_path, checkpoint.make_model_info("int8"), calibration_samples)
    float_model, int8_model = lfsal.load(checkpoint_path), lfsal.load(int8_path)
    errors = [
        int8_model.predict(path).probabilities - float_model.predict(path).probabilities
        for path in image_paths[12:]
    ]
    return np.abs(errors).mean()


@torch.no_grad()
def measure_simulated_error(checkpoint_path, dataset):
    torch.manual_seed(0)
    model = load_checkpoint(checkpoint_path).model
    images = [DecodedImage(path).to_model_input(64) for path in sorted(dataset.glob("images/*"))]
    batch = collate_samples([{"image": image} for image in images])
    arguments = (model, ActivationQuantizer(model), batch, model.run(batch))
    return sum(compute_quantization_error(*arguments).item() for _ in range(10))


def test_qat_reduces_the_error_of_a_real_int8_export(trained_path, dataset, tmp_path):
    # Scale most channels of one layer below the int8 step. The float output does not change.
    model = load_checkpoint(trained_path).model
    batch_norm, next_conv = model.decoder.blocks[0][1], model.decoder.blocks[0][3]
    with torch.no_grad():
        batch_norm.weight[2:] /= 300
        batch_norm.bias[2:] /= 300
        next_conv.weight[:, 2:] *= 300
    save_checkpoint(model, tmp_path / "imbalanced.safetensors", name="imbalanced")

    errors = {}
    for name, qat_start in {"float": 1, "qat": 0}.items():
        changes = [f"train.init={tmp_path / 'imbalanced.safetensors'}", "train.steady=0"]
        changes += ["train.epochs=10", "train.batch=4", "train.lr=2e-3", "data.reports=1"]
        recipe = load_recipe("finetune", [*changes, f"train.int8_from={qat_start}"])
        errors[name] = measure_int8_error(train(recipe, [dataset], tmp_path / name), dataset)
    assert errors["qat"] < errors["float"] / 2


def test_quantization_loss_reduces_quantization_error_and_rounds_weights(data, tmp_path):
    start_recipe = load_recipe("mobile", [*TINY, "train.epochs=10"])
    trained_path = train(start_recipe, [data], tmp_path / "start")
    changes = [f"train.init={trained_path}", "train.epochs=10", "train.batch=4", "train.lr=3e-3"]
    changes += ["data.reports=1"]
    paths = {
        weight: train(
            load_recipe("steady", [*changes, f"train.steady={weight}"]),
            [data],
            tmp_path / weight,
        )
        for weight in ("1e-9", "1000")
    }
    errors = {weight: measure_simulated_error(path, data) for weight, path in paths.items()}
    assert 0 < errors["1000"] < errors["1e-9"] / 2

    before = load_checkpoint(trained_path).model.state_dict()
    after = load_checkpoint(paths["1000"]).model.state_dict()
    assert all(torch.equal(before[name], after[name]) for name in before if "running" in name)
    weight = after["encoder.body.conv_stem.weight"]
    levels = 127 * weight / weight.abs().amax((1, 2, 3), keepdim=True)
    assert (levels - levels.round()).abs().max() < 0.15  # The checkpoint stores it in fp16.
