"""The tables that `benchmarks/scripts/update_doc_tables.py` generates."""

import pytest
from update_doc_tables import MARKDOWN_PATHS, summarize_export_loss, update_tables


@pytest.mark.parametrize("path", MARKDOWN_PATHS, ids=lambda path: path.name)
def test_doc_tables_match_results(path):
    markdown = path.read_text("utf-8")
    assert update_tables(markdown) == markdown, "run benchmarks/scripts/update_doc_tables.py"


def test_update_tables_replaces_stale_table():
    lines = update_tables("<!-- speed.json: model fps -->\n| stale |\n\nAfter.\n").splitlines()
    assert lines[1] == "| model | FPS |"
    assert "| stale |" not in lines
    assert lines[-2:] == ["", "After."]


def test_update_tables_filters_rows_by_value():
    marker = "<!-- speed.json: model=mobile-fp16.onnx,mobile-int8.onnx precision -->\n"
    assert update_tables(marker).splitlines()[1:] == [
        "| model | precision |",
        "| --- | --- |",
        "| mobile-fp16.onnx | fp16 |",
        "| mobile-int8.onnx | int8 |",
    ]


def test_update_tables_rejects_unmatched_filter_value():
    with pytest.raises(ValueError, match=r"no row has model in \['missing.onnx'\]"):
        update_tables("<!-- speed.json: model=mobile-fp16.onnx,missing.onnx -->\n")


def test_summarize_export_loss_reports_largest_decrease_per_precision():
    rows = [
        {"model": "net.safetensors", "precision": "fp32", "s_measure": 0.9},
        {"model": "net-fp32.onnx", "precision": "fp32", "s_measure": 0.9},
        {"model": "net-fp16.onnx", "precision": "fp16", "s_measure": 0.91},
        {"model": "net-int8.onnx", "precision": "int8", "s_measure": 0.899},
        {"model": "net-int8.tflite", "precision": "int8", "s_measure": 0.895},
    ]
    assert summarize_export_loss(rows) == {
        "model": "net",
        "s_measure": 0.9,
        "fp32_loss": "0.0000",
        "fp16_loss": "0.0000",
        "int8_loss": "0.0050",
    }
