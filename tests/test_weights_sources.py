"""Where weights come from: training scripts' files, wrapped models, and the hub's cache."""

import warnings

import huggingface_hub
import pytest
import torch
import transformers as tf
from helpers import scramble, small_vit
from test_weights import SMALL, assert_parity, hidden, timm_model

from vit_backbone import InputError, ViT

DEIT = dict(family="deit", heads=2, grid=(4, 4))


def same(vit, other):
    images = torch.randn(1, 3, 16, 24)
    return torch.equal(vit(images).patches, other(images).patches)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: {"net": state, "step": torch.tensor(3)},
        lambda state: {"state": {"models": [{"ema": state}], "optimizer": {0: {"exp_avg": torch.ones(1)}}}},
        lambda state: {"model": {"head": {"weight": torch.ones(1)}, "encoder": state}},
        lambda state: [state, {"epoch": 3}],
        lambda state: state | {"optimizer": {"exp_avg": torch.ones(1)}},
        lambda state: {"model": {"module._orig_mod." + key: value for key, value in state.items()}},
        lambda state: {
            key.replace(".attn", "._checkpoint_wrapped_module.attn"): v for key, v in state.items()
        },
    ],
)
def test_a_state_under_any_keys(wrap, tmp_path):
    model, _ = timm_model("deit_tiny_patch16_224")
    torch.save(wrap(model.state_dict()), tmp_path / "run.pth")
    assert_parity(ViT.from_pretrained(tmp_path / "run.pth", **DEIT), model.forward_features, [(3, 6)])


def test_a_file_that_contains_itself(tmp_path):
    vit = small_vit()
    content = {"net": vit.state_dict()}
    content["again"] = content
    torch.save(content, tmp_path / "run.pth")
    assert same(ViT.from_pretrained(tmp_path / "run.pth"), vit)


def test_of_two_states_the_user_chooses(tmp_path):
    vits = {"net": small_vit(), "net_ema": small_vit()}
    torch.save({"run": {name: vit.state_dict() for name, vit in vits.items()}}, tmp_path / "run.pth")
    for wrong in (None, "run", "teacher"):
        with pytest.raises(InputError, match=r"\['run.net.', 'run.net_ema.'\]. Pass one as prefix="):
            ViT.from_pretrained(tmp_path / "run.pth", prefix=wrong)
    for name, vit in vits.items():
        assert same(ViT.from_pretrained(tmp_path / "run.pth", prefix=f"run.{name}"), vit)


def test_the_usual_key_still_wins_and_the_other_is_named(tmp_path):
    student, teacher = small_vit(), small_vit()
    torch.save({"student": student.state_dict(), "teacher": teacher.state_dict()}, tmp_path / "dino.pth")
    with pytest.warns(UserWarning, match=r"under 'teacher.' is loaded.*'student.'"):
        assert same(ViT.from_pretrained(tmp_path / "dino.pth"), teacher)
    torch.save(
        {"state_dict": teacher.state_dict(), "ema_state_dict": student.state_dict()}, tmp_path / "mm.pth"
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert same(ViT.from_pretrained(tmp_path / "dino.pth", prefix="student"), student)
        assert same(ViT.from_pretrained(tmp_path / "mm.pth"), teacher)


def test_compiled_and_plain_models_exchange_weights(tmp_path):
    def with_compiled_block():
        vit = small_vit()
        vit.blocks[1] = torch.compile(vit.blocks[1], backend="eager")
        return vit

    source = with_compiled_block()
    state, expected = torch.compile(source, backend="eager").state_dict(), source.blocks[1].fc1.weight
    assert "_orig_mod.blocks.1._orig_mod.fc1.weight" in state
    torch.save(state, tmp_path / "compiled.pth")
    loaded = ViT.from_pretrained(tmp_path / "compiled.pth")
    for target, given in ((small_vit(), state), (with_compiled_block(), loaded.state_dict())):
        target.load_state_dict(given)
        assert torch.equal(target.blocks[1].fc1.weight, expected)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Puts a model into an empty cache, in the hub client's layout. The client is offline."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def add(branch, commit, described=True):
        repository = tmp_path / "models--owner--model"
        folder, model = repository / "snapshots" / commit, scramble(tf.Dinov2Model(tf.Dinov2Config(**SMALL)))
        model.save_pretrained(folder, max_shard_size="30KB")
        if described:
            (folder / "preprocessor_config.json").write_text("{}")
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / branch).write_text(commit)
        return folder, hidden(model)

    return add


def unreachable(*args, **kwargs):
    raise ConnectionError


@pytest.mark.parametrize("described", [True, False])
def test_a_cached_sharded_model_needs_no_network(cache, described, monkeypatch):
    folder, reference = cache("main", "a" * 40, described)
    asked = []
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda *a, **k: asked.append(a) or unreachable()
    )
    assert_parity(ViT.from_pretrained("owner/model"), reference, [(3, 6)])
    assert bool(asked) != described

    shard = sorted(folder.glob("model-*.safetensors"))[1]
    shard.unlink()
    with pytest.raises(InputError, match="Cannot download 'owner/model'"):
        ViT.from_pretrained("owner/model")
    with pytest.raises(InputError, match=f"{shard.name}, which is missing"):
        ViT.from_pretrained(folder)


def test_hub_revisions(cache, monkeypatch):
    (folder, newest), (_, older) = cache("main", "a" * 40), cache("v1.0", "b" * 40)
    assert_parity(ViT.from_pretrained("owner/model"), newest, [(3, 6)])
    assert_parity(ViT.from_pretrained("owner/model", revision="v1.0"), older, [(3, 6)])
    assert_parity(ViT.from_pretrained("owner/model@" + "b" * 40), older, [(3, 6)])
    with pytest.raises(InputError, match="Cannot download 'owner/model@v2'"):
        ViT.from_pretrained("owner/model", revision="v2")
    with pytest.raises(InputError, match="revision= is for a hub name"):
        ViT.from_pretrained(folder, revision="v1.0")

    def download(repository, revision, allow_patterns):
        return {("owner/model", "v2"): folder}[repository, revision]

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert_parity(ViT.from_pretrained("owner/model@v2"), newest, [(3, 6)])
