import pytest
import torch

import lfsal
from helpers import compute_iou, create_dataset, make_ellipse_sample
from lfsal_export.pipeline import export
from lfsal_training.recipe import load_recipe
from lfsal_training.trainer import train

TINY_VIT = [
    "model.encoder=test_vit",
    "model.patch_size=16",
    "model.blocks=[1, 3]",
    "model.size=64",
    "train.pretrained=false",
    "train.batch=4",
]


@pytest.mark.parametrize("size", [64, 96])
def test_vit_segmenter_outputs_stride_2_logits_and_trains_every_parameter(size):
    model = load_recipe("large", TINY_VIT).model.build()
    output = model.run({"image": 255 * torch.rand(2, 3, size, size)})
    assert output.logits.shape == (2, 1, size // 2, size // 2)
    sum(model.compute_losses(output, torch.rand(2, 1, size, size), 4).values()).backward()
    assert [name for name, parameter in model.named_parameters() if parameter.grad is None] == []


def test_vit_segmenter_learning_rate_decays_towards_the_input():
    model = load_recipe("large", [*TINY_VIT, "model.layer_lr_decay=0.5"]).model.build()
    scales = model.get_encoder_lr_scales()
    assert [scales[block.norm1.weight] for block in model.encoder.blocks] == [0.25, 0.5, 1]
    assert scales[model.encoder.pos_embed] == 0.125
    assert model.head.weight not in scales


@pytest.mark.parametrize("size", [64, 96])
def test_fixed_size_copy_has_same_output_and_traces_no_bicubic_resize(size):
    model = load_recipe("large", TINY_VIT).model.build().eval()
    image = 255 * torch.rand(1, 3, size, size)
    expected = model(image).logits

    fixed_size_model = model.copy_with_fixed_size(size)

    torch.testing.assert_close(fixed_size_model(image).logits, expected, rtol=0, atol=0)
    assert model.encoder.dynamic_img_size
    assert "bicubic" not in str(torch.export.export(fixed_size_model, (image,)).graph)


def test_vit_segmenter_trains_and_exports(tmp_path):
    data = create_dataset(tmp_path / "data", 20)
    path = train(load_recipe("large", [*TINY_VIT, "train.lr=0.005"]), [data], tmp_path / "run")
    (result,) = export(path, tmp_path / "models", ["onnx"], ["fp32"], data=data)
    assert result.failures == []
    image, mask = make_ellipse_sample(1000)
    assert compute_iou(lfsal.load(result.path).predict(image).mask, mask) > 0.85
