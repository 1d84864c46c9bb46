"""COCO JSON datasets, in the layouts and with the quirks of the tools that export them."""

import json

import numpy as np
import pycocotools.mask
import pytest
from PIL import ExifTags, Image

from lfsal_training.data.discovery import DatasetError, find_images
from lfsal_training.data.loading import load_dataset, read_sample_mask
from lfsal_training.engine.data_setup import load_splits
from lfsal_training.recipe import load_recipe

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

WIDTH, HEIGHT = 40, 30
CAT_BOX, DOG_BOX = (4, 3, 20, 12), (24, 18, 36, 27)
CAT, DOG = 1, 2
LABEL_STUDIO_INFO = {"contributor": "Label Studio"}


def make_mask(*boxes, size=(WIDTH, HEIGHT)):
    mask = np.zeros(size[::-1], np.uint8)
    for left, top, right, bottom in boxes:
        mask[top:bottom, left:right] = 255
    return mask


def make_polygons(box):
    left, top, right, bottom = box
    return [[left, top, right, top, right, bottom, left, bottom]]


def make_uncompressed_rle(box):
    changes = np.flatnonzero(np.diff(make_mask(box).ravel("F"), prepend=0, append=1))
    return {"size": [HEIGHT, WIDTH], "counts": np.diff(changes, prepend=0).tolist()}


def make_compressed_rle(box):
    rle = pycocotools.mask.encode(np.asfortranarray(make_mask(box) // 255))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def write_image(path, orientation=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(make_mask(CAT_BOX)).convert("RGB").save(path, exif=exif)


def write_coco(path, annotations_by_file, size=(WIDTH, HEIGHT), **fields):
    """Write a COCO JSON file from `{file name: [(category id, segmentation), ...]}`."""
    width, height = size
    content = {
        "images": [
            {"id": index, "file_name": name, "width": width, "height": height}
            for index, name in enumerate(annotations_by_file)
        ],
        "categories": [{"id": CAT, "name": "cat"}, {"id": DOG, "name": "dog"}],
        "annotations": [
            {"image_id": index, "category_id": category, "segmentation": item, "iscrowd": 1}
            for index, annotations in enumerate(annotations_by_file.values())
            for category, item in annotations
        ],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content | fields), "utf-8-sig")
    return path


def write_single_image_dataset(root, segmentation, orientation=1, **options):
    write_image(root / "images/a.jpg", orientation)
    return write_coco(root / "result.json", {"images/a.jpg": [(CAT, segmentation)]}, **options)


def read_masks(dataset_path, split="train"):
    samples = load_dataset(dataset_path, split)
    return {sample.name: np.asarray(read_sample_mask(sample)) for sample in samples}


@pytest.fixture
def pets(tmp_path):
    annotations = {
        "both.jpg": [(CAT, make_polygons(CAT_BOX)), (DOG, make_compressed_rle(DOG_BOX))],
        "cat.jpg": [(CAT, make_uncompressed_rle(CAT_BOX))],
        "none.png": [],
    }
    for name in annotations:
        write_image(tmp_path / "pets/images/default" / name)
    write_coco(tmp_path / "pets/annotations/instances_default.json", annotations)
    return tmp_path / "pets"


@pytest.mark.parametrize(
    ("settings", "expected_boxes"),
    [
        ("", {"both": [CAT_BOX, DOG_BOX], "cat": [CAT_BOX]}),
        ('categories = ["dog"]', {"both": [DOG_BOX]}),
        ('categories = ["dog"]\nkeep_empty = true', {"both": [DOG_BOX], "cat": [], "none": []}),
    ],
)
@pytest.mark.parametrize("relative_path", ["", "annotations/instances_default.json"])
def test_mask_is_the_union_of_the_selected_categories(
    pets, relative_path, settings, expected_boxes
):
    (pets / "masks.toml").write_text(settings)
    expected = {name: make_mask(*boxes) for name, boxes in expected_boxes.items()}
    np.testing.assert_equal(read_masks(pets / relative_path), expected)


def test_skipped_images_and_categories_are_reported(pets, capfd):
    load_dataset(pets, "train")
    stderr = capfd.readouterr().err
    assert "2 images, foreground: cat (2), dog (1)" in stderr
    assert "skipped 1 images" in stderr


def test_sample_list_selects_images(pets, tmp_path):
    (tmp_path / "list.txt").write_text("cat.jpg\n")
    assert list(read_masks(tmp_path / f"pets@{tmp_path}/list.txt")) == ["cat"]


def test_digest_follows_the_selected_categories(pets):
    digest = load_dataset(pets, "train")[0].digest
    (pets / "masks.toml").write_text('categories = ["cat", "dog"]')
    assert load_dataset(pets, "train")[0].digest == digest
    (pets / "masks.toml").write_text('categories = ["cat"]')
    assert load_dataset(pets, "train")[0].digest != digest


@pytest.mark.parametrize(
    ("json_pattern", "image_pattern", "subsets"),
    [
        ("{}/_annotations.coco.json", "{}", ("train", "valid", "test")),  # Roboflow.
        ("annotations/instances_{}.json", "images/{}", ("Train", "Validation", "Test")),  # CVAT.
        ("annotations/instances_{}.json", "{}", ("train2017", "val2017", "test2017")),  # COCO.
    ],
)
def test_splits_are_recognized(tmp_path, json_pattern, image_pattern, subsets):
    image_paths = [tmp_path / image_pattern.format(name) / "a_jpg.rf.01.jpg" for name in subsets]
    for subset, path in zip(subsets, image_paths, strict=True):
        write_image(path)
        annotations = {path.name: [(CAT, make_polygons(CAT_BOX))]}
        write_coco(tmp_path / json_pattern.format(subset), annotations)

    splits = load_splits([tmp_path], [], ("image",), load_recipe("finetune").data, None)

    samples = [*splits.labeled, *splits.labeled_validation, *load_dataset(tmp_path, "test")]
    assert [sample.files["image"] for sample in samples] == image_paths
    assert find_images(tmp_path) == image_paths[:1]


@pytest.mark.parametrize(
    "file_name",
    [
        "images\\0a-my cat.jpg",
        "..\\..\\label-studio\\media\\upload\\4\\0a-my cat.jpg",
        "/data/upload/4/0a-my%20cat.jpg",
    ],
)
def test_label_studio_paths_are_resolved(tmp_path, file_name):
    write_image(tmp_path / "images/0a-my cat.jpg")
    annotations = {file_name: [(CAT, make_polygons(CAT_BOX))]}
    json_path = write_coco(tmp_path / "result.json", annotations, size=(None, None))
    np.testing.assert_equal(read_masks(tmp_path), {"0a-my cat": make_mask(CAT_BOX)})
    assert find_images(json_path) == [tmp_path / "images/0a-my cat.jpg"]


ROTATED_CAT_BOX = (18, 4, 27, 20)
"""`CAT_BOX` in the upright image, for EXIF orientation 6."""
LABEL_STUDIO_CAT_BOX = (18 / 30 * 40, 4 / 40 * 30, 27 / 30 * 40, 20 / 40 * 30)


@pytest.mark.parametrize(
    ("orientation", "segmentation", "options", "settings"),
    [
        (6, make_polygons(ROTATED_CAT_BOX), {"size": (HEIGHT, WIDTH)}, ""),
        (6, make_polygons(CAT_BOX), {}, ""),
        (6, make_compressed_rle(CAT_BOX), {}, ""),
        (6, make_polygons(ROTATED_CAT_BOX), {}, 'orientation = "upright"'),
        (6, make_polygons(LABEL_STUDIO_CAT_BOX), {"info": LABEL_STUDIO_INFO}, ""),
        (3, make_polygons((20, 18, 36, 27)), {"info": LABEL_STUDIO_INFO}, ""),
        (3, make_polygons(CAT_BOX), {}, 'orientation = "stored"'),
    ],
)
def test_mask_is_aligned_with_the_upright_image(
    tmp_path, orientation, segmentation, options, settings
):
    write_single_image_dataset(tmp_path, segmentation, orientation, **options)
    (tmp_path / "masks.toml").write_text(settings)
    expected = np.rot90(make_mask(CAT_BOX), {6: -1, 3: 2}[orientation])
    np.testing.assert_array_equal(read_masks(tmp_path)["a"], expected)


@pytest.mark.parametrize(
    ("segmentation", "options", "expected_message"),
    [
        ([], {}, "no polygon or RLE"),
        ([[1, 1, 9, 1, 9, 9, 1]], {}, "7 coordinates"),
        ([[1, 1, 9, 1, 1e12, 9]], {}, "far outside"),
        ([[1, 1, 9, 9]], {}, "every mask is empty"),
        ("polygon", {}, r"not a valid COCO JSON file.*segmentation"),
        ({"size": [HEIGHT, WIDTH], "counts": [5, 5]}, {}, "10 pixels"),
        ({"size": [HEIGHT, WIDTH], "counts": "55"}, {}, "corrupt"),
        ({"size": [HEIGHT, WIDTH], "counts": "5o"}, {}, "corrupt"),
        ({"size": [10**6, 10**6], "counts": "55"}, {}, "annotates it at 1000000x1000000"),
        (make_polygons(CAT_BOX), {"size": (80, 60)}, "is 40x30, but result.json annotates it at"),
        (make_polygons(CAT_BOX), {"orientation": 3}, 'set orientation = "stored" or'),
        (make_polygons((1, 1, 9, 39)), {"orientation": 6}, 'set orientation = "upright"'),
    ],
)
def test_invalid_annotation_is_named(tmp_path, segmentation, options, expected_message):
    write_single_image_dataset(tmp_path, segmentation, **options)
    with pytest.raises(DatasetError, match=expected_message):
        load_dataset(tmp_path, "train")


def test_missing_image_and_unknown_category_are_named(pets):
    (pets / "images/default/cat.jpg").unlink()
    with pytest.raises(DatasetError, match=r"cat\.jpg was not found"):
        load_dataset(pets, "train")
    (pets / "masks.toml").write_text('categories = ["Dog"]')
    with pytest.raises(DatasetError, match=r"unknown categories \['Dog'\].*\['cat', 'dog'\]"):
        load_dataset(pets, "train")


def test_mask_files_take_precedence_and_reject_categories(data):
    write_coco(data / "result.json", {"images/0000.jpg": [(CAT, make_polygons(CAT_BOX))]})
    assert len(load_dataset(data, "train")) == 10
    (data / "masks.toml").write_text('categories = ["cat"]')
    with pytest.raises(DatasetError, match="categories does not apply"):
        load_dataset(data, "train")


def test_evaluate_scores_maps_against_the_annotations(cli, pets, tmp_path):
    (tmp_path / "maps").mkdir()
    Image.fromarray(make_mask(CAT_BOX, DOG_BOX)).save(tmp_path / "maps/both.png")
    Image.fromarray(make_mask(CAT_BOX)).save(tmp_path / "maps/cat.png")
    scores = json.loads(cli("evaluate", pets, "--maps", tmp_path / "maps", "--json").out)
    assert (scores["images"], scores["mae"]) == (2, 0)


def test_data_command_shows_images_and_masks_only(cli, pets, tmp_path):
    assert json.loads(cli("data", pets, "-o", tmp_path / "report", "--json").out)["samples"] == 2
    sheet = np.asarray(Image.open(tmp_path / "report/contact-sheet.png"))
    assert sheet.shape == (3 * 128, 2 * 128, 3)
    assert (sheet[128:256, 128:, 2] / 255).mean() == pytest.approx(16 * 9 / 1200, abs=0.005)
