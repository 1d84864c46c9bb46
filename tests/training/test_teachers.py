"""The Focal stream, GFRNet and the RGB teacher, in reduced configurations."""

from math import log

import pytest
import torch

from helpers import TINY_RGB_TEACHER, TINY_TEACHER, compute_iou, create_light_field_dataset
from lfsal_training.checkpoint import load_checkpoint, save_checkpoint
from lfsal_training.config.data import RenderConfig
from lfsal_training.data.dataloader import collate_samples
from lfsal_training.data.loading import load_dataset
from lfsal_training.data.preprocessing import load_evaluation_sample
from lfsal_training.models.base import ModelOutput
from lfsal_training.models.grfm import VARIANTS
from lfsal_training.models.layers import resize_like
from lfsal_training.recipe import load_recipe

OVERRIDES_BY_RECIPE = {
    "focal-light": TINY_TEACHER,
    "gfrnet-light": TINY_TEACHER,
    "large": TINY_RGB_TEACHER,
}


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    inputs = ("stack", "depth")
    dataset_directory = create_light_field_dataset(tmp_path_factory.mktemp("dataset"), 3)
    samples = load_dataset(dataset_directory, "train", inputs)
    return collate_samples(
        [load_evaluation_sample(sample, inputs, 64, RenderConfig()) for sample in samples]
    )


def build_teacher(recipe_name, *overrides):
    torch.manual_seed(0)
    return load_recipe(recipe_name, [*OVERRIDES_BY_RECIPE[recipe_name], *overrides]).model.build()


def compute_batch_losses(model, batch):
    return model.compute_losses(model.run(batch), batch["mask"] / 255, edge_weight=0)


@pytest.mark.parametrize(("recipe_name", "expected"), [("focal", 92.5e6 / 4), ("gfrnet", 196.8e6)])
def test_parameter_count_matches_paper(recipe_name, expected):
    with torch.device("meta"):
        model = load_recipe(recipe_name).model.build()

    parameter_count = sum(parameter.numel() for parameter in model.parameters())

    assert parameter_count == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("recipe_name", OVERRIDES_BY_RECIPE)
def test_teacher_overfits_batch_and_reloads_from_checkpoint(batch, recipe_name, tmp_path):
    model = build_teacher(recipe_name)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    path = tmp_path / "teacher.safetensors"

    for _ in range(60):
        optimizer.zero_grad()
        sum(compute_batch_losses(model, batch).values()).backward()
        optimizer.step()
    save_checkpoint(model, path, name="teacher")

    logits = load_checkpoint(path).model.train().run(batch).logits.detach()
    prediction = resize_like(logits, batch["mask"]).sigmoid() * 255
    assert compute_iou(prediction, batch["mask"]) > 0.9


@pytest.mark.parametrize("recipe_name", ["focal-light", "gfrnet-light"])
def test_output_is_independent_of_other_samples_in_batch(batch, recipe_name):
    model = build_teacher(recipe_name)
    # With the initial batch norm statistics, the output barely depends on the input.
    for _ in range(20):
        model.run(batch)

    batch_output = model.eval().run(batch)
    sample_output = model.run({key: tensor[1:2] for key, tensor in batch.items()})

    for field in ("logits", "slice_logits", "attention_logits"):
        batched = getattr(batch_output, field)
        expected = getattr(sample_output, field)
        torch.testing.assert_close(batched[1:2], expected, atol=1e-4, rtol=1e-4)
        assert not torch.equal(batched[0], batched[1])


@pytest.mark.parametrize(("is_summed", "slice_weight"), [("true", 12), ("false", 1)])
def test_focal_stream_losses_match_algorithm_1(is_summed, slice_weight):
    model = build_teacher("focal-light", "model.iou=false", f"model.sum_slice_losses={is_summed}")
    output = ModelOutput(torch.zeros(1, 1, 2, 2), slice_logits=torch.zeros(1, 12, 2, 2))

    losses = model.compute_losses(output, torch.ones(1, 1, 8, 8), edge_weight=0)

    expected = {"mask": log(2), "mfrm": slice_weight * log(2)}
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected)


def test_gfrnet_scales_only_depth_to_unit_range(batch):
    model = build_teacher("gfrnet-light", "model.normalize_depth=false")
    encoder_inputs = []
    for name in ("image", "depth"):
        encoder = model.streams[name].encoder
        encoder.register_forward_pre_hook(lambda _, inputs: encoder_inputs.extend(inputs))

    model.run(batch)

    image, depth = encoder_inputs
    torch.testing.assert_close(image, (batch["image"].float() - 114) / 58)
    torch.testing.assert_close(depth, (batch["depth"] / 255).expand(-1, 3, -1, -1))


@pytest.mark.parametrize("variant", VARIANTS)
def test_gfrnet_variant_trains_all_parameters(batch, variant):
    model = build_teacher("gfrnet-light", f"model.variant={variant}")

    output = model.run(batch)
    sum(model.compute_losses(output, batch["mask"] / 255, edge_weight=0).values()).backward()

    assert (output.attention_logits is not None) == ("afd" in model.schemes)
    for name, parameter in model.named_parameters():
        assert parameter.grad is not None or not parameter.requires_grad, name


@pytest.mark.parametrize(
    ("variant", "expected"), [("full", ("image", "depth")), ("V2", ("depth",)), ("V0", ())]
)
def test_gfrnet_guide_inputs_follow_variant(variant, expected):
    model = build_teacher("gfrnet-light", f"model.variant={variant}")

    assert model.guide_inputs == expected
    assert model.inputs == ("stack", *expected)


def test_gfrnet_encoder_lr_scales_exclude_compression_modules():
    model = build_teacher("gfrnet-light")
    prefixes = ("streams.stack.encoder.", "streams.image.encoder.", "streams.depth.encoder.")

    scales = model.get_encoder_lr_scales()

    for name, parameter in model.named_parameters():
        assert scales.get(parameter) == (1.0 if name.startswith(prefixes) else None), name


def test_gfrnet_probe_loss_trains_only_probe(batch):
    model = build_teacher("gfrnet-light")

    compute_batch_losses(model, batch)["probe"].backward()

    modules_with_gradients = {
        name.split(".")[0]
        for name, parameter in model.named_parameters()
        if parameter.grad is not None
    }
    assert modules_with_gradients == {"probe"}


def test_gfrnet_has_auxiliary_logits_for_deeper_levels_and_guides(batch):
    output = build_teacher("gfrnet-light").run(batch)

    # Strides 8 and 16 of the decoder, then stride 16 of the image and depth encoders.
    assert [logits.shape[-1] for logits in output.auxiliary_logits] == [8, 4, 4, 4]


def test_gfrnet_eq_11_sums_losses_of_all_maps():
    mask = torch.tensor([1.0, 0.0]).view(1, 1, 1, 2)

    def create_logits(p):
        return torch.tensor([p, 1 - p]).logit().view_as(mask)

    def compute_expected_loss(p):
        """BCE + (1 - IoU) + (1 - E-measure), for probability `p` of each pixel's true class."""
        iou = (p + 0.002) / (2 - p + 0.002)
        centered = p - 0.5  # The centered mask is 0.5 at the same pixel.
        alignment = 2 * centered * 0.5 / (centered**2 + 0.5**2)
        return -log(p) + (1 - iou) + (1 - (1 + alignment) ** 2 / 4)

    auxiliary_probabilities = (0.8, 0.7, 0.6, 0.3)
    output = ModelOutput(
        create_logits(0.9),
        slice_logits=torch.zeros(1, 12, 1, 2),
        auxiliary_logits=tuple(map(create_logits, auxiliary_probabilities)),
    )

    losses = build_teacher("gfrnet-light").compute_losses(output, mask, edge_weight=0)

    expected = {
        "mask": compute_expected_loss(0.9),
        "sides": sum(map(compute_expected_loss, auxiliary_probabilities)),
        "probe": log(2),
    }
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected, rel=1e-4)
