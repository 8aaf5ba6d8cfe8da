"""Every command and snippet of the docs, run in the order in which a reader meets them."""

import json
import os
import re
import runpy
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from docs_setting import ROOT, lay_out, shrink
from mmengine.config import Config
from test_docs import PAGES, commands, examples
from tiny_vlms import save_tiny_smolvlm

pytestmark = pytest.mark.slow

# These pages use each other's runs. Every other page starts in a folder of its own.
_IN_TURN = ["docs/swap.md", "docs/bev.md"] + [
    f"docs/reference/{name}.md" for name in ("detection", "datasets", "export", "deploying", "performance")
]
_GENERATED = [f"docs/reference/{name}.md" for name in ("bev-models", "planning", "formats")]
GROUPS = [_IN_TURN, _GENERATED] + [
    [page] for page in PAGES if examples(page) and page not in _IN_TURN + _GENERATED
]
RUN_ELSEWHERE = (
    *("pip ", "pytest", "micromamba ", "./classic/bin/pip "),  # by .ci/run
    "vit-backbone fetch nuscenes-sample",  # by test_samples.py, from a server of its own
    "vit-backbone fetch bccd-sample",  # there too
    "python tools/check_gpu.py",  # by test_devices.py, on the emulated GPU
)
TINY, TINY_VLM = "TINY_WEIGHTS", "tiny-vlm"
QUICK = {  # how a command starts, and the arguments that make it quick
    "vit-backbone demo": "--size 56x98",
    "vit-backbone bench": "--size 28x42 --repeats 1 --only fast",
    "vit-backbone predict data/kitti-tracking": "--limit 2",
    "vit-backbone compare": "--seeds 1",
    "vit-backbone scenes": "--val 1 --size 63x112",
    "vit-backbone scenes -o data/scenes": "--train 1 --frames 2",
    "vit-backbone distill": "--steps 2 --size 112x112",
    "vit-backbone export --weights": f"--weights {TINY}",
    "python tools/bench_accuracy.py": "--only 'ViT, fast, openvino, images x0.8' 'ResNet, openvino'",
    "python tools/bench_fidelity.py": "--size 112x112",
    "python tools/bench_index.py": "--frames 100",
    "python tools/bench_scaling.py": "--frames 2",
    "python tools/bench_training.py": f"--steps 1 --cfg-options model.backbone.pretrained={TINY}",
    "python tools/bench_vlm.py": f"--frames 0 2 1 --only exact fast --repeats 1 --weights {TINY_VLM}",
    "python tools/check_timm.py": "vit_tiny_patch16_224",
    "python tools/profile_model.py": "--repeats 1",
    "python tools/profile_pipeline.py": "--size 56x98",
    "python tools/segmentation_example.py": f"--steps 2 --weights {TINY}",
    "python -m tools.study": "--quick",
    "python -m tools.sweep": f"--only retinanet/retinanet_r18_fpn_1x_coco.py --processes 1 --weights {TINY}",
}
NEED_A_PROCESS = ("python -c", "python -m tools.sweep", "python tools/bench_training.py")


def latest_checkpoint(word):
    if not re.search(r"/(iter|epoch)_\d+\.pth$", word):
        return word
    return Path(word).with_name("last_checkpoint").read_text()


def run_on_two_nodes(words):
    Config.fromfile(ROOT / "configs/classification/folder_vit-s.py").dump("small.py")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        given = {"CONFIG": "small.py", "HOST": "127.0.0.1", "29500": str(probe.getsockname()[1]), "8": "1"}
    words = [sys.executable, "-m", "torch.distributed.run", *(given.get(word, word) for word in words[1:])]
    at = words.index("--node-rank") + 1
    nodes = [subprocess.Popen([*words[:at], rank, *words[at + 1 :]]) for rank in "01"]
    assert [node.wait(300) for node in nodes] == [0, 0]


def run_command(line, cli, tiny_weights, monkeypatch):
    line, _, saved_as = line.partition("  #")[0].strip().partition(" > ")
    quick = " ".join(extra for start, extra in QUICK.items() if line.startswith(start))
    if TINY_VLM in quick and not Path(TINY_VLM).exists():
        save_tiny_smolvlm(TINY_VLM)
    words = shlex.split(line) + shlex.split(quick.replace(TINY, tiny_weights))
    words = [str(ROOT / word) if word.startswith("tools/") else latest_checkpoint(word) for word in words]
    if words[0] == "vit-backbone":
        result = cli(*words[1:])
        if saved_as:
            Path(saved_as).write_text(json.dumps(result))
    elif words[0] == "torchrun":
        run_on_two_nodes(words)
    elif line.startswith(NEED_A_PROCESS):
        subprocess.run([sys.executable, *words[1:]], check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    else:
        assert words[0] == "python"
        is_module = words[1] == "-m"
        monkeypatch.setattr(sys, "argv", words[1 + is_module :])
        try:
            (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
        except SystemExit as end:
            assert not end.code


@pytest.mark.parametrize("pages", GROUPS, ids=lambda pages: Path(pages[0]).stem)
def test_the_examples_run(pages, data, oracle, cli, tiny_weights, tmp_path, monkeypatch):
    for library in ("mmseg", "mmdet3d"):
        oracle(library)
    lay_out(tmp_path, data)
    read = Config.fromfile
    monkeypatch.setattr(Config, "fromfile", lambda *a, **k: shrink(read(*a, **k), tiny_weights))
    for page in pages:
        names = {}
        for language, text in examples(page):
            if language == "python" and (file := re.match(r"# (\w+\.py)\n", text)):
                Path(file[1]).write_text(text)
            elif language == "python":
                exec(re.sub(r"runs/\w+/iter_\d+\.pth", lambda path: latest_checkpoint(path[0]), text), names)
            for line in commands(text) if language == "sh" else ():
                if not line.startswith(RUN_ELSEWHERE):
                    run_command(line, cli, tiny_weights, monkeypatch)
