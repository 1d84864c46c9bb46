"""COCO JSON datasets, in the layouts and with the quirks of the tools that export them."""

import json

import numpy as np
import pycocotools.mask
import pytest
from PIL import ExifTags, Image

from lfsal_training.data.errors import DatasetError
from lfsal_training.data.loading import load_dataset, read_sample_mask
from lfsal_training.data.unlabeled import find_images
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
    assert "1 without a selected annotation" in stderr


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
        ([[1, 1, 9, 9]], {}, "no polygon or RLE"),
        ([[]], {}, "no polygon or RLE"),
        ([[1, 1, 1, 1, 1, 1]], {}, "cover no pixel"),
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


@pytest.mark.parametrize(
    ("mask_directory", "mask_labels"), [("masks", "masks"), ("images", "adjacent")]
)
def test_annotations_beside_mask_files_require_a_choice(tmp_path, mask_directory, mask_labels):
    write_single_image_dataset(tmp_path, make_polygons(CAT_BOX))
    (tmp_path / mask_directory).mkdir(exist_ok=True)
    Image.fromarray(make_mask(DOG_BOX)).save(tmp_path / mask_directory / "a.png")
    with pytest.raises(DatasetError, match="2 sources of labels") as error:
        load_dataset(tmp_path, "test")
    lines = str(error.value).splitlines()[1:]
    assert lines == [f'  labels = ["{mask_labels}"]', '  labels = ["result.json"]']
    for line, box in zip(lines, (DOG_BOX, CAT_BOX), strict=True):
        (tmp_path / "masks.toml").write_text(line)
        np.testing.assert_equal(read_masks(tmp_path), {"a": make_mask(box)})


def test_coco_settings_are_rejected_for_mask_files(data):
    (data / "masks.toml").write_text('categories = ["cat"]')
    with pytest.raises(DatasetError, match="categories does not apply"):
        load_dataset(data, "train")


@pytest.mark.parametrize(
    ("json_pattern", "image_pattern", "subsets"),
    [
        ("annotations/instances_{}.json", "images/{}", ("train", "val")),
        ("annotations/instances_{}.json", "images/{}", ("day1", "day2")),
        ("{}/_annotations.coco.json", "{}", ("train", "valid")),
        ("pets_{}.json", "{}_images", ("train", "test")),
    ],
)
def test_missing_image_is_not_taken_from_another_subset(
    tmp_path, json_pattern, image_pattern, subsets
):
    for subset in subsets:
        write_coco(
            tmp_path / json_pattern.format(subset), {"a.jpg": [(CAT, make_polygons(CAT_BOX))]}
        )
    write_image(tmp_path / image_pattern.format(subsets[1]) / "a.jpg")
    with pytest.raises(DatasetError, match=r"a\.jpg was not found"):
        load_dataset(tmp_path, "train")
    write_image(tmp_path / image_pattern.format(subsets[0]) / "a.jpg")
    image_path = load_dataset(tmp_path, "train")[0].files["image"]
    assert image_path == tmp_path / image_pattern.format(subsets[0]) / "a.jpg"


def test_image_in_two_annotation_files_is_rejected(tmp_path):
    write_image(tmp_path / "images/a.jpg")
    for name in ("train.json", "test.json"):
        write_coco(tmp_path / name, {"a.jpg": [(CAT, make_polygons(CAT_BOX))]})
    with pytest.raises(DatasetError, match=r"a\.jpg is annotated twice"):
        load_dataset(tmp_path, "train")


def test_equal_file_names_in_two_directories_are_two_samples(tmp_path):
    boxes = {"day1/a": CAT_BOX, "day2/a": DOG_BOX}
    for name in boxes:
        write_image(tmp_path / f"images/default/{name}.jpg")
    annotations = {f"{name}.jpg": [(CAT, make_polygons(box))] for name, box in boxes.items()}
    write_coco(tmp_path / "annotations/instances_default.json", annotations)
    expected = {name: make_mask(box) for name, box in boxes.items()}
    np.testing.assert_equal(read_masks(tmp_path), expected)


@pytest.mark.parametrize("name", ["background", "Background", "_background_"])
def test_background_category_is_foreground_only_if_selected(tmp_path, name):
    write_image(tmp_path / "images/a.jpg")
    annotations = {"a.jpg": [(CAT, make_polygons(CAT_BOX)), (DOG, make_polygons(DOG_BOX))]}
    categories = [{"id": CAT, "name": "cat"}, {"id": DOG, "name": name}]
    write_coco(tmp_path / "result.json", annotations, categories=categories)
    np.testing.assert_equal(read_masks(tmp_path), {"a": make_mask(CAT_BOX)})
    (tmp_path / "masks.toml").write_text(f'categories = ["{name}"]')
    np.testing.assert_equal(read_masks(tmp_path), {"a": make_mask(DOG_BOX)})


def test_numbers_may_be_strings_or_floats(tmp_path):
    images = [{"id": 0.0, "file_name": "a.jpg", "width": str(WIDTH), "height": str(HEIGHT)}]
    write_single_image_dataset(tmp_path, make_polygons(CAT_BOX), images=images)
    np.testing.assert_equal(read_masks(tmp_path), {"a": make_mask(CAT_BOX)})


def test_annotation_of_an_unknown_image_is_rejected(tmp_path):
    write_single_image_dataset(tmp_path, [], annotations=[{"image_id": 7}])
    with pytest.raises(DatasetError, match="unknown image_id 7"):
        load_dataset(tmp_path, "train")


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
