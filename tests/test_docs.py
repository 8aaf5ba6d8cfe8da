import re
import shlex
from pathlib import Path

import pytest
import torch
from PIL import Image

from vit_backbone import load_frame
from vit_backbone.cli import build_parser

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md")))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples_run(page, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data/scenes").symlink_to(scenes)
    names = {}
    for example in blocks(page, "python"):
        exec(example, names)
    assert len(names) > 1


@pytest.mark.parametrize("page", PAGES)
def test_commands_parse_and_links_lead_somewhere(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if "vit-backbone " in line:
            assert (
                build_parser().parse_args(shlex.split(line.partition("vit-backbone ")[2], comments=True)).run
            )
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", (ROOT / page).read_text())
    ):
        linked = (ROOT / page).parent / target if target else ROOT / page
        assert linked.is_file(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [title.lower().replace(" ", "-") for title in titles], anchor


def test_the_mmdet3d_example_builds(oracle):
    oracle("mmdet3d")
    from mmengine.registry import MODELS

    exec(blocks("docs/mmdet3d.md", "python")[0], names := {})
    entry = {key: value for key, value in names["model"]["img_backbone"].items() if key != "_delete_"}
    maps = MODELS.build(entry)(torch.randn(6, 3, 64, 96))
    assert [tuple(level.shape[1:]) for level in maps] == [(512, 8, 12), (1024, 4, 6), (2048, 2, 3)]


def test_the_rig_file_example_loads(tmp_path):
    (tmp_path / "images/front").mkdir(parents=True)
    Image.new("RGB", (448, 252)).save(tmp_path / "images/front/0.jpg")
    (tmp_path / "rig.yaml").write_text(blocks("docs/data.md", "yaml")[0])
    frame = load_frame(tmp_path)
    assert frame.rig.project(frame.boxes[:, :3])[1].tolist() == [[True]]
    for name in ("day", "night"):
        (tmp_path / name).symlink_to("images/front")
    (tmp_path / "rig.yaml").write_text(blocks("docs/data.md", "yaml")[1])
    frame = load_frame(tmp_path, split="val")
    assert (
        frame.rig.intrinsics[0, 0, 0] == 360
        and len(frame.ignored_boxes) == len(frame.ignored_regions[0]) == 1
    )
