"""What `upload` asks of torch for devices that this machine lacks."""

import pytest
import torch

from vit_backbone.tensors import upload


@pytest.mark.parametrize(
    "device, asked, dtype, non_blocking",
    [
        ("cuda", None, None, True),
        ("mps", None, torch.float32, False),
        ("mps", torch.float64, torch.float32, False),
        ("mps", torch.int64, torch.int64, False),
    ],
)
def test_mps_gets_no_float64_and_no_copy_that_outlives_its_source(
    monkeypatch, device, asked, dtype, non_blocking
):
    monkeypatch.setattr(torch.Tensor, "to", lambda _, device, dtype, non_blocking: (dtype, non_blocking))
    assert upload(torch.eye(4, dtype=torch.float64), torch.device(device), asked) == (dtype, non_blocking)
