"""The papers' published scores, and the identification of their test sets."""

import json

import numpy as np
import pytest
from PIL import Image

from helpers import create_dataset, require_research_data
from lfsal_benchmarks.comparison.results_table import build_comparison_table
from lfsal_benchmarks.published import identification
from lfsal_benchmarks.published.tables import load_published_rows
from lfsal_training.data.loading import load_dataset

DATASETS = ("DUTLF-V2", "HFUT", "LFSD")


def load_scores(table_id):
    rows = load_published_rows([table_id], {name: name for name in DATASETS})
    return {row.method: row.scores for row in rows}


def identify(dataset_path):
    return identification.identify_test_set(dataset_path, load_dataset(dataset_path, "test", ()))


def select_samples(dataset, sample_count):
    list_path = dataset.parent / "list.txt"
    list_path.write_text("".join(f"{index:04}\n" for index in range(sample_count)))
    return type(dataset)(f"{dataset}@{list_path}")


@pytest.fixture
def lfsd(tmp_path, monkeypatch):
    """Return a synthetic dataset of four samples, which replaces the reference for LFSD."""
    dataset = create_dataset(tmp_path / "copy", count=4)
    descriptors = identification.compute_mask_descriptors(load_dataset(dataset, "test"))
    np.savetxt(tmp_path / "descriptors.txt", descriptors)
    monkeypatch.setattr(identification, "LFSD_DESCRIPTORS_PATH", tmp_path / "descriptors.txt")
    monkeypatch.setitem(identification.TEST_SET_SIZES, "LFSD", 4)
    return dataset


@pytest.mark.parametrize(
    ("table_id", "encoder", "dataset", "expected"),
    [
        ("dut-lfsaliency-4", "VGG16", "DUTLF-V2", [5.9, 3.1, 11.3]),
        ("dut-lfsaliency-4", "VGG16", "HFUT", [3.9, 2.7, 2.8]),
        ("dut-lfsaliency-4", "VGG16", "LFSD", [0.7, 7.4, 1.4]),
        ("dut-lfsaliency-5", "ResNet18", "HFUT", [12.8, 9.8, 6.8]),
    ],
)
def test_mae_reductions_match_percentages_in_paper_text(table_id, encoder, dataset, expected):
    scores = load_scores(table_id)
    errors = np.array([row[dataset]["mae"] for name, row in scores.items() if encoder in name])
    assert (100 * (1 - errors[1:] / errors[:-1])).round(1).tolist() == expected


def test_table_6_agrees_with_final_rows_of_ablation_tables():
    table_6 = load_scores("dut-lfsaliency-6")
    final_rows = {
        "Teacher": load_scores("dut-lfsaliency-3")["Step 4"],
        "Student": load_scores("dut-lfsaliency-4")["VGG16+MFD+AFD+SFD"],
    }
    for method, row in final_rows.items():
        for dataset, scores in row.items():
            assert scores.items() <= table_6[method][dataset].items()


def test_lfsd_is_identified_by_its_masks():
    assert identify(require_research_data("lfsd")) == "LFSD"


def test_renamed_and_resized_lfsd_is_identified(lfsd):
    for path in list(lfsd.glob("*/*")):
        image = Image.open(path).resize((160, 120), Image.Resampling.NEAREST)
        image.save(path.with_stem(str(9 - int(path.stem))))
        path.unlink()
    assert identify(lfsd) == "LFSD"


def test_subset_and_superset_of_lfsd_are_not_identified(lfsd):
    assert identify(select_samples(lfsd, 4)) == "LFSD"
    assert identify(select_samples(lfsd, 3)) is None
    assert identify(create_dataset(lfsd, count=5)) is None


@pytest.mark.parametrize("source_name", ["0000.png", "0001.png"], ids=["modified", "duplicate"])
def test_lfsd_with_one_different_mask_is_not_identified(lfsd, source_name, capfd):
    mask = Image.open(lfsd / "masks" / source_name)
    mask.rotate(180 * (source_name == "0000.png")).save(lfsd / "masks/0000.png")
    assert identify(lfsd.rename(lfsd.with_name("LFSD"))) is None
    assert "its masks differ from those of LFSD" in capfd.readouterr().err


def test_other_test_sets_require_name_sample_count_and_no_list(tmp_path, monkeypatch):
    monkeypatch.setitem(identification.TEST_SET_SIZES, "HFUT", 3)
    dataset = create_dataset(tmp_path / "HFUT-Lytro", count=3)
    assert identify(dataset) == "HFUT"
    assert identify(create_dataset(tmp_path / "HFUT-small", count=3)) is None
    assert identify(create_dataset(dataset, count=4)) is None
    assert identify(select_samples(dataset, 3)) is None


def test_evaluate_quotes_published_rows_only_for_their_test_set(cli, lfsd):
    arguments = ["evaluate", lfsd, select_samples(lfsd, 3), "--maps", lfsd / "masks"]

    table = build_comparison_table(json.loads(cli(*arguments, "--json").out))

    measured_row, *quoted_rows = table.rows
    assert list(measured_row.scores) == ["copy", "copy@list"]
    assert all(row.citation and list(row.scores) == ["copy"] for row in quoted_rows)
    assert quoted_rows[-1].scores["copy"] == {
        "s_measure": 0.857,
        "max_f": 0.859,
        "max_e": 0.906,
        "mae": 0.065,
    }
    assert cli(*arguments).out.count("quoted: GFRNet, Table I") == 13


def test_table_notes_state_identification_by_name_and_rendered_stacks():
    result = {"data": "v2", "method": "m", "images": 1247, "mae": 0.1, "stacks": "rendered"}
    notes = " ".join(build_comparison_table([result | {"published_as": "DUTLF-V2"}]).notes)
    assert "by its name and sample count only" in notes
    assert "not comparable with scores on real stacks" in notes
