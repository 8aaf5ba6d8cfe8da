import copy

import pytest
import torch
from torch.testing import assert_close

from vit_backbone.engine.cpu_training import fuse_adam


def test_the_fused_optimiser_takes_the_same_steps():
    plain = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 3), torch.nn.GELU(), torch.nn.Conv2d(5, 2, 1))
    fused, images = copy.deepcopy(plain), torch.randn(2, 3, 8, 8).to(memory_format=torch.channels_last)
    for model in (plain, fused):
        optimiser = torch.optim.AdamW(model.parameters(), 0.01)
        if model is fused:
            fuse_adam(optimiser)
            assert optimiser.param_groups[0]["fused"]
        for _ in range(5):
            optimiser.zero_grad()
            model(images).square().mean().backward()
            optimiser.step()
    assert_close(fused.state_dict(), plain.state_dict())


@pytest.mark.parametrize("choice", [dict(fused=False), dict(foreach=True), dict(foreach=False)])
def test_a_config_keeps_its_choice_of_kernel(choice):
    optimiser = torch.optim.AdamW(torch.nn.Linear(2, 2).parameters(), **choice)
    fuse_adam(optimiser)
    assert not optimiser.param_groups[0]["fused"]
