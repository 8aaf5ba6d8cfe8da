import re
from pathlib import Path

import pytest
from PIL import Image

from vit_backbone import load_frame

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/encoder.md", "docs/tokens.md", "docs/fusion.md"])
def test_python_examples_run(page, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data/scenes").symlink_to(scenes)
    examples, names = blocks(page, "python"), {}
    assert examples
    for example in examples:
        exec(example, names)


def test_the_rig_file_example_loads(tmp_path):
    (tmp_path / "images/front").mkdir(parents=True)
    Image.new("RGB", (448, 252)).save(tmp_path / "images/front/0.jpg")
    (tmp_path / "rig.yaml").write_text(blocks("docs/data.md", "yaml")[0])
    frame = load_frame(tmp_path)
    assert frame.rig.project(frame.boxes[:, :3])[1].tolist() == [[True]]
