"""Results and checkpoints of the first release. Never regenerate these."""

import pytest
import release_cases
import release_runs
import torch
from release_runs import KINDS, RUNS
from safetensors.torch import load_file
from torch.testing import assert_close

GOLDEN = load_file(RUNS.parent / "golden.safetensors")


def released(case):
    return {name: value for name, value in GOLDEN.items() if name.startswith(case)}


@pytest.mark.parametrize("case", ["vits", "backbones", "bev_models", "fusion"])
def test_models_give_what_they_gave(case):
    assert_close(release_cases.results(case), released(case), atol=2e-4, rtol=1e-4)


def test_speed_modes_give_what_they_gave():
    """int8 rounds differently on each kind of processor, and `fast` then merges other tokens."""
    found = release_cases.results("speeds")
    for name, wanted in released("speeds").items():
        cosine = torch.cosine_similarity(found[name].float(), wanted.float()).mean()
        assert cosine > (0.98 if name.endswith("fast") else 0.9995), name


@pytest.mark.parametrize("kind", KINDS)
def test_a_released_checkpoint_gives_what_it_gave_and_resumes(kind, cli):
    assert_close(release_runs.output(kind), load_file(RUNS / "outputs.safetensors")[kind], atol=2e-4, rtol=0)
    release_runs.write_data()
    resume = ["--resume", RUNS / f"{kind}.pth", "--cfg-options", "train_cfg.max_iters=3"]
    assert cli("train", RUNS / f"{kind}.py", "--work-dir", "run", *resume)["iterations"] == 3
    moments = torch.load("run/iter_3.pth")["optimizer"]["state"].values()
    assert {int(own["step"]) for own in moments} == {3}
