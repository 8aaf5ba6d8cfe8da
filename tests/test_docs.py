import re
import shlex
from pathlib import Path

import pytest
import torch
from PIL import Image

from vit_backbone import load_frame
from vit_backbone.cli import build_parser

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *(str(page.relative_to(ROOT)) for page in sorted(ROOT.glob("docs/**/*.md")))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def examples(page):
    return re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(text):
    return [part.strip() for line in text.replace("\\\n", " ").splitlines() for part in line.split("&&")]


@pytest.mark.parametrize("page", PAGES)
def test_commands_parse_and_links_lead_somewhere(page):
    for line in commands("".join(blocks(page, "sh"))):
        if line.startswith("vit-backbone "):
            assert build_parser().parse_args(shlex.split(line.partition(" > ")[0], comments=True)[1:]).run
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", (ROOT / page).read_text())
    ):
        linked = (ROOT / page).parent / target if target else ROOT / page
        assert linked.is_file(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert anchor in anchors, anchor


def test_the_source_names_pages_that_exist():
    source = "".join(path.read_text() for path in ROOT.glob("vit_backbone/**/*.py"))
    named = set(re.findall(r"docs/[\w/-]+\.md", source)) - {"docs/operators.md"}  # that one is TensorRT's
    assert named and named <= set(PAGES)


def test_the_mmdet3d_example_builds(oracle):
    oracle("mmdet3d")
    from mmengine.registry import MODELS

    exec(blocks("docs/reference/mmdet3d.md", "python")[0], names := {})
    entry = {key: value for key, value in names["model"]["img_backbone"].items() if key != "_delete_"}
    maps = MODELS.build(entry)(torch.randn(6, 3, 64, 96))
    assert [tuple(level.shape[1:]) for level in maps] == [(512, 8, 12), (1024, 4, 6), (2048, 2, 3)]


def test_the_rig_file_example_loads(tmp_path):
    (tmp_path / "images/front").mkdir(parents=True)
    Image.new("RGB", (448, 252)).save(tmp_path / "images/front/0.jpg")
    (tmp_path / "rig.yaml").write_text(blocks("docs/reference/data.md", "yaml")[0])
    frame = load_frame(tmp_path)
    assert frame.rig.project(frame.boxes[:, :3])[1].tolist() == [[True]]
    for name in ("day", "night"):
        (tmp_path / name).symlink_to("images/front")
    (tmp_path / "rig.yaml").write_text(blocks("docs/reference/data.md", "yaml")[1])
    frame = load_frame(tmp_path, split="val")
    assert (
        frame.rig.intrinsics[0, 0, 0] == 360
        and len(frame.ignored_boxes) == len(frame.ignored_regions[0]) == 1
    )


def test_the_api_page_is_that_of_todays_docstrings():
    from tools.write_api import PAGE, api_page

    assert PAGE.read_text("utf-8") == api_page(), "run python tools/write_api.py"
