"""Accuracy of the pretrained light-field teachers, and their use of focus cues."""

import numpy as np
import pytest
from ablate_focal_stack import evaluate_teacher
from PIL import Image

from helpers import require_research_data
from lfsal_training.checkpoint import load_checkpoint
from lfsal_training.data.loading import load_dataset


def run_focal_stack_ablation(teacher_name, use_depth=True):
    """Return the scores on rgbd-20 with focal stacks, and with all-in-focus copies instead."""
    teacher = load_checkpoint(teacher_name)
    samples = load_dataset(require_research_data("rgbd-20"), "test", teacher.model.inputs)
    return (
        evaluate_teacher(teacher, samples, use_focal_stack=True, use_depth=use_depth),
        evaluate_teacher(teacher, samples, use_focal_stack=False, use_depth=use_depth),
    )


def test_focal_light_meets_minimum_score_and_uses_focus_cues():
    scores, ablated_scores = run_focal_stack_ablation("focal-light")
    assert scores["s_measure"] >= 0.8
    assert scores["s_measure"] > ablated_scores["s_measure"] + 0.01
    assert scores["slice_probability_range"] > 0.05
    assert scores["max_attention_weight"] < 0.8


def test_gfrnet_light_uses_focus_cues_without_depth():
    scores, ablated_scores = run_focal_stack_ablation("gfrnet-light", use_depth=False)
    assert scores["weighted_f"] > ablated_scores["weighted_f"] + 0.01
    assert scores["slice_probability_range"] > 0.05


@pytest.mark.parametrize("teacher_name", ["focal-light", "gfrnet-light"])
def test_predict_stack_segments_both_objects_in_real_stack(cli, tmp_path, teacher_name):
    stack_directory = require_research_data("focal-stacks") / "strawberries"
    mask_path = tmp_path / "mask.png"
    assert cli("predict-stack", stack_directory, "-o", mask_path, "--model", teacher_name).code == 0
    mask = np.asarray(Image.open(mask_path).resize((10, 10))) > 127
    assert mask[8, 2] and mask[8, 7]
    assert not mask[:4].any()
