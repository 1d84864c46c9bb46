"""Redirection of console output to a log file."""

import logging
import os
import sys

import pytest

from lfsal_export.output_capture import capture_output


def test_capture_restores_output_after_exception(capfd, tmp_path):
    log_path = tmp_path / "export.log"
    with pytest.raises(RuntimeError), capture_output(log_path):
        print("captured", end="")
        raise RuntimeError

    print("python stdout")
    os.write(2, b"native stderr\n")

    assert log_path.read_text() == "captured"
    assert capfd.readouterr() == ("python stdout\n", "native stderr\n")


def test_logging_handler_created_during_capture_stays_usable(capfd, tmp_path):
    logger = logging.Logger("converter")
    with capture_output(tmp_path / "first.log"):
        logger.addHandler(logging.StreamHandler(sys.stderr))
    with capture_output(tmp_path / "second.log"):
        logger.warning("during second capture")
    logger.warning("after capture")

    assert (tmp_path / "second.log").read_text() == "during second capture\n"
    assert capfd.readouterr().err.splitlines() == ["after capture"]
