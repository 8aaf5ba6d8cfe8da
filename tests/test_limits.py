"""Input past a limit is refused before it is allocated."""

import json
import struct
import subprocess
import sys
import zlib

import pytest
from PIL import Image

from vit_backbone import limits

CAPPED = """
import json, re, resource, sys, torch
from vit_backbone import *
from vit_backbone.datasets.detection import read_split
from vit_backbone.datasets.images import read_image

def small(**fields):
    return ViT(ViTSpec(width=8, depth=1, heads=1, mlp_width=8, patch=8).changed(**fields))

def blank(side):
    return torch.zeros(1).expand(1, 3, side, side)

used = 1024 * int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, used + 2**28))
for case in json.loads(sys.argv[1]):
    try:
        print(eval(case) and "accepted")
    except InputError as error:
        print(error)
"""
CASES = {
    "read_image('large.png')": "large.png: 85,000,000",
    "small()(blank(40_000))": "Tokens in an image",
    "small(positions='relative')(blank(4000))": "relative bias",
    "small().attention(blank(4000))": "Attention weights",
    "small(depth=10**9)": "depth",
    "BEVGrid(reach=50, cell=0.001)": "BEV cells",
    "load_frame('cameras.json')": "cameras.json: cameras: 1,000",
    "load_frame('deep.yaml')": "deep.yaml: levels of nesting",
    "load_frame('deep.json')": "deep.json is nested",
    "load_frame('aliases.yaml')": "aliases.yaml: values once aliases",
    "load_frame('large.yaml')": "Bytes in large.yaml",
    "load_frame('large.json')": "Bytes in large.json",
    "load_frame('large.pkl')": "Bytes in large.pkl",
    "read_split('voc', 'train')": "Bytes in voc/large.xml",
}


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_refusals_fit_in_256_megabytes(tmp_path):
    Image.new("RGB", (1, 1)).save(tmp_path / "large.png")
    png = bytearray((tmp_path / "large.png").read_bytes())
    png[16:24] = struct.pack(">II", 10_000, 8_500)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "large.png").write_bytes(png)
    (tmp_path / "cameras.json").write_text(json.dumps({"cameras": dict.fromkeys(range(1000), {})}))
    for suffix in ("yaml", "json"):
        (tmp_path / f"deep.{suffix}").write_text("[" * 100_000)
    lines = ["a0: &a0 [1]", *(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 10}]" for i in range(12))]
    (tmp_path / "aliases.yaml").write_text("\n".join(lines))
    sizes = {
        "yaml": limits.YAML_BYTES,
        "json": limits.JSON_BYTES,
        "pkl": limits.INFO_BYTES,
        "xml": limits.XML_BYTES,
    }
    for suffix, size in sizes.items():
        with (tmp_path / f"large.{suffix}").open("wb") as file:
            file.truncate(size + 1)  # sparse, so it takes no disk
    (tmp_path / "voc").mkdir()
    (tmp_path / "large.xml").rename(tmp_path / "voc/large.xml")
    command = [sys.executable, "-c", CAPPED, json.dumps(list(CASES))]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    for message, wanted in zip(done.stdout.splitlines(), CASES.values(), strict=True):
        assert wanted in message and "past the limit" in message
