import gc
import importlib.util
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from vit_backbone import ViT, ViTSpec

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_configure():
    """Workers that each take every core spend their time waiting for one another."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ["OMP_NUM_THREADS"] = "1"  # for the processes that tests start
        torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked slow")


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: item.path.name != "test_docs_run.py")  # the longest first, so that none lags
    for item in () if config.getoption("--slow") else items:
        if item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.skip(reason="slow: add --slow"))


def unavailable(reason):
    """CI has everything, so there a missing resource is a failure."""
    (pytest.fail if os.environ.get("VIT_BACKBONE_TEST_ALL") else pytest.skip)(reason)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def tmp_path(tmp_path):
    """The checkpoints of all tests together would take over 10 GB. Links are not followed."""
    yield tmp_path
    for folder, _, names in os.walk(tmp_path):
        for name in names:
            if name.endswith(".pth"):
                Path(folder, name).unlink()


@pytest.fixture(autouse=True, scope="module")
def _less_overhead():
    """Half of a short run goes to laying out its config, and to scanning imported objects for cycles."""
    gc.collect()
    gc.freeze()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mmengine.config.config.FormatCode", lambda text, **_: (text, False))
        yield


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("VIT_BACKBONE_TEST_DATA"):
        unavailable("VIT_BACKBONE_TEST_DATA is not set")
    return Path(os.environ["VIT_BACKBONE_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def oracle():
    def require(name):
        if importlib.util.find_spec(name) is None:
            unavailable(f"{name} is absent: pip install --no-deps -r tests/oracles.txt")
        import vit_backbone.openmmlab  # noqa: F401

    return require


@pytest.fixture(scope="session")
def classic_python():
    if not os.environ.get("VIT_BACKBONE_TEST_CLASSIC"):
        unavailable("VIT_BACKBONE_TEST_CLASSIC does not name a Python with compiled mmcv")
    return os.environ["VIT_BACKBONE_TEST_CLASSIC"]


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    torch.manual_seed(0)
    ViT(ViTSpec(width=32, depth=2, heads=2, mlp_width=64, patch=14, grid=(4, 4))).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    from vit_backbone.datasets.scenes.write import write_scenes

    return write_scenes(tmp_path_factory.mktemp("scenes") / "set", train=1, val=3, frames=3, size=(126, 224))


@pytest.fixture
def swapped(tmp_path, tiny_weights):
    """Swaps a config, after adding the `extra` lines to it, and reads the result."""
    from vit_backbone.engine.configs import load_config
    from vit_backbone.engine.swap import swap

    def run(base, extra=None, weights=tiny_weights):
        if extra:
            (tmp_path / "mine.py").write_text(f"_base_ = {base!r}\n{extra}")
            base = str(tmp_path / "mine.py")
        swap(base, tmp_path / "out" / "vit.py", weights)
        return load_config(str(tmp_path / "out" / "vit.py"))

    return run


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in a scratch folder. Returns its JSON result, or with `fails` its message."""
    import json

    from vit_backbone.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*args, fails=False):
        capsys.readouterr()
        status = main([*map(str, args), "--json"])
        out, err = capsys.readouterr()
        assert (status != 0) == fails, err[-2000:]
        return err.strip().splitlines()[-1] if fails else json.loads(out.splitlines()[-1])

    yield run
    from mmengine.logging import MMLogger
    from mmengine.registry import DefaultScope
    from mmengine.visualization import Visualizer

    for manager in (
        Visualizer,
        *Visualizer.__subclasses__(),
        DefaultScope,
        MMLogger,
    ):  # each would keep this test's folder or stream
        manager._instance_dict.clear()
