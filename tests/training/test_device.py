import pytest
import torch

from lfsal import LfsalError
from lfsal_training.engine.device import select_device


@pytest.fixture
def set_gpu(monkeypatch):
    def set_capability(capability):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_100", "compute_120"])
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda *_: "Test GPU")

    return set_capability


@pytest.mark.parametrize(
    ("capability", "expected"),
    [((6, 1), "cpu"), ((7, 0), "cpu"), ((7, 5), "cuda"), ((12, 0), "cuda")],
)
def test_default_device_is_a_gpu_only_if_pytorch_has_kernels_for_it(set_gpu, capability, expected):
    set_gpu(capability)
    assert select_device() == expected
    assert select_device("cpu") == "cpu"


def test_default_device_is_the_cpu_without_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert select_device() == "cpu"


def test_gpu_without_kernels_is_refused_by_name(set_gpu):
    set_gpu((6, 1))
    with pytest.raises(LfsalError, match="no kernels for the Test GPU"):
        select_device("cuda")
