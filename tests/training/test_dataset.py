import numpy as np
import pytest
from PIL import Image

from helpers import compute_iou, create_dataset, make_ellipse_sample, save_mat
from lfsal_training.config.data import AugmentationConfig
from lfsal_training.data.dataset import TrainingDataset
from lfsal_training.data.light_field.depth_from_focus import compute_depth_from_focus
from lfsal_training.data.loading import load_dataset
from lfsal_training.data.sampler import ResumableBatchSampler, SampleKey

LIGHT_FIELD_INPUTS = ("stack", "image", "depth")
PLAIN_COLORS = {
    "color_jitter_probability": 0,
    "degradation_probability": 0,
    "negative_probability": 0,
}


@pytest.mark.parametrize("view", [{}, {"zoom_out_probability": 1}, {"close_up_probability": 1}])
def test_dataset_transforms_image_and_mask_together(data, view):
    config = AugmentationConfig(rotate=40, **PLAIN_COLORS, **view)
    dataset = TrainingDataset(load_dataset(data, "train"), config, seed=0)
    items = [dataset[SampleKey(0, epoch, 64)] for epoch in range(30)]
    assert len({item["mask"].tobytes() for item in items}) > 20
    for item in items:
        assert compute_iou(item["image"].mean(2), item["mask"][..., 0]) > 0.9


def create_views(data, count, **settings):
    config = AugmentationConfig(**PLAIN_COLORS, **settings)
    dataset = TrainingDataset(load_dataset(data, "train"), config, seed=0)
    return [dataset[SampleKey(0, epoch, 64)] for epoch in range(count)]


def test_close_ups_show_the_subject_larger(data):
    plain_area = np.mean([view["mask"].mean() for view in create_views(data, 20)])
    areas = [view["mask"].mean() for view in create_views(data, 20, close_up_probability=1)]
    assert min(areas) > 0 and np.mean(areas) > 2 * plain_area


def test_backdrop_replaces_only_the_background_and_is_sometimes_empty(data):
    views = create_views(data, 60, backdrop_probability=1)

    for view, original in zip(views, create_views(data, 60), strict=True):
        is_opaque = view["mask"][..., 0] == 255
        assert np.array_equal(view["image"][is_opaque], original["image"][is_opaque])
    assert 0 < sum(not view["mask"].any() for view in views) < 15
    assert any(view["image"][0, 0].min() == 255 for view in views)
    np.testing.assert_equal(create_views(data, 3, backdrop_probability=1), views[:3])


def test_dataset_transforms_all_modalities_together(tmp_path):
    create_dataset(tmp_path, 1)
    image, mask = make_ellipse_sample(0)
    (tmp_path / "depth").mkdir()
    mask.save(tmp_path / "depth/0000.png")
    save_mat(tmp_path / "mat/0000.mat", [image.resize((50, 50), Image.Resampling.BICUBIC)] * 5)
    samples = load_dataset(tmp_path, "train", LIGHT_FIELD_INPUTS)
    config = AugmentationConfig(color_jitter_probability=0, rotate=40)
    dataset = TrainingDataset(samples, config, 0, LIGHT_FIELD_INPUTS)
    for epoch in range(20):
        item = dataset[SampleKey(0, epoch, 64)]
        for modality in (item["image"], item["depth"], *item["stack"]):
            assert compute_iou(modality.mean(2), item["mask"][..., 0]) > 0.85


def test_dataset_drops_guides_independently_and_computes_depth_from_focus(data):
    samples = load_dataset(data, "train", LIGHT_FIELD_INPUTS)
    config = AugmentationConfig(color_jitter_probability=0, guide_dropout_probability=0.5)
    dataset = TrainingDataset(samples, config, 0, LIGHT_FIELD_INPUTS, ("image", "depth"))
    dropout_patterns = set()
    for epoch in range(24):
        item = dataset[SampleKey(0, epoch, 64)]
        is_image_dropped = np.ptp(item["image"]) == 0
        is_depth_dropped = np.ptp(item["depth"]) == 0
        if not is_depth_dropped:
            assert np.array_equal(item["depth"], compute_depth_from_focus(item["stack"]))
        assert item["mask"].any()
        assert np.ptp(item["stack"]) > 0
        dropout_patterns.add((is_image_dropped, is_depth_dropped))
    assert len(dropout_patterns) == 4


def test_dataset_gives_each_occurrence_a_different_view(data):
    dataset = TrainingDataset(load_dataset(data, "train"), AugmentationConfig(), seed=0)
    views = {dataset[SampleKey(0, 0, 64, occurrence)]["image"].tobytes() for occurrence in range(5)}
    assert len(views) == 5


def test_sampler_resumes_at_any_step():
    sampler = ResumableBatchSampler(21, 2, epochs=2, seed=0, sizes=[32, 64], world_size=2)
    batches = list(sampler.iterate_batches(0))
    assert [batch[0].size for batch in batches] == [32] * 5 + [64] * 5
    for start_step in range(len(batches)):
        assert list(sampler.iterate_batches(start_step)) == batches[start_step:]


def test_sampler_partitions_each_epoch_between_processes():
    sampler = ResumableBatchSampler(21, 2, epochs=2, seed=0, sizes=[32], world_size=2)
    keys = [key for rank in (0, 1) for batch in sampler.iterate_batches(0, rank) for key in batch]
    assert len(set(keys)) == len(keys) == 40


def test_sampler_follows_sampling_weights():
    sampler = ResumableBatchSampler(4, 2, 200, seed=0, sizes=[32], sampling_weights=[5, 1, 1, 1])
    keys = [key for batch in sampler.iterate_batches(0) for key in batch]
    assert len(set(keys)) == len(keys) == 800
    counts = np.bincount([key.sample_index for key in keys])
    assert counts == pytest.approx([500, 100, 100, 100], abs=20)
