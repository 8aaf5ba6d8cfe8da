import copy

import torch
from torch import nn
from torch.testing import assert_close

from vit_backbone.engine.muon import MuonAdamW


def step(model, *optimisers):
    model.zero_grad()
    model(torch.randn(200, 40, generator=torch.Generator().manual_seed(0))).sin().sum().backward()
    for optimiser in optimisers:
        optimiser.step()


def test_it_steps_as_torchs_muon_and_adamw_do_and_resumes():
    torch.manual_seed(0)
    start = nn.Linear(40, 64)
    ours, theirs, options = copy.deepcopy(start), copy.deepcopy(start), dict(lr=0.01, weight_decay=0.1)
    muon = torch.optim.Muon([theirs.weight], adjust_lr_fn="match_rms_adamw", **options)
    adam, optimiser = torch.optim.AdamW([theirs.bias], **options), MuonAdamW(ours.parameters(), **options)
    for _ in range(3):
        step(ours, optimiser)
        step(theirs, muon, adam)
        saved, optimiser = optimiser.state_dict(), MuonAdamW(ours.parameters())
        optimiser.load_state_dict(saved)
    assert (ours.weight - theirs.weight).norm() < 0.04 * (
        theirs.weight - start.weight
    ).norm()  # torch's is bfloat16
    assert_close(ours.bias, theirs.bias, atol=2e-3, rtol=0)
