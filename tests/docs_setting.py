"""A folder in which the docs' commands run quickly: a few real images, a tiny ViT and a few steps."""

import pickle
import shutil
from pathlib import Path

from helpers import write_classes

from vit_backbone.datasets.scenes.write import write_scenes
from vit_backbone.engine.configs import kind, walk
from vit_backbone.engine.internals import config_tree
from vit_backbone.vit.model import DEFAULT_WEIGHTS

ROOT = Path(__file__).parents[1]
SCENES = dict(train=1, val=1, frames=2, size=(63, 112))


def copy(source, target, *patterns):
    for path in (path for pattern in patterns for path in source.glob(pattern)):
        (target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target / path.relative_to(source))


def copy_listed(source, target, lists, splits):
    """The first two images of each split's list, with their labels."""
    (target / lists).mkdir(parents=True)
    for split in splits:
        names = (source / lists / f"{split}.txt").read_text().split()[:2]
        (target / lists / f"{split}.txt").write_text("\n".join(names))
        copy(source, target, *(f"**/{name}.*" for name in names))


def lay_out(folder, data):
    """The folders and files that the docs name."""
    import mmdet

    ours = folder / "data"
    copy_listed(data / "bccd", ours / "bccd", "ImageSets/Main", ("train", "val", "test"))
    copy_listed(data / "kitti", ours / "kitti", "ImageSets", ("train", "val"))
    for split in ("train", "valid"):
        images = sorted((data / "aquarium" / split / "images").iterdir())[:2]
        copy(data / "aquarium", ours / "aquarium", "data.yaml", *(f"{split}/*/{x.stem}.*" for x in images))
    shutil.copyfile(min((data / "bccd/JPEGImages").iterdir()), folder / "photo.jpg")
    scene = pickle.loads((data / "nuscenes-0916/infos.pkl").read_bytes())
    (ours / "nuscenes-0916").mkdir()
    (ours / "nuscenes-0916/infos.pkl").write_bytes(pickle.dumps(scene | {"infos": scene["infos"][:8]}))
    copy_listed(data / "bccd", ours / "bccd-sample", "ImageSets/Main", ("train", "val"))
    write_classes(ours / "classes", 5)
    write_scenes(ours / "scenes", **SCENES)
    links = {
        "data/nuscenes-0916/samples": data / "nuscenes-0916/samples",
        "data/nuscenes-sample": data / "nuscenes-sample",
        "data/kitti-tracking": data / "kitti-tracking",
        "heads": ROOT / "heads",
        "mmdetection": Path(mmdet.__file__).parent / ".mim",
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)


def shrink(cfg, tiny_weights):
    if str(cfg.get("load_from")).startswith("runs/"):
        cfg.load_from = Path(cfg.load_from).with_name("last_checkpoint").read_text()
    starts_trained = cfg.get("load_from") == "real_vit-s"
    for path, node in walk(config_tree(cfg)):
        if node.get("pretrained") == DEFAULT_WEIGHTS and not starts_trained:
            node.update(pretrained=tiny_weights, **({"blocks": (-1,)} if "blocks" in node else {}))
        smaller = dict(image_size=(56, 112), max_iters=2, val_interval=2, max_epochs=1)
        node.update({key: value for key, value in smaller.items() if key in node})
        if node.get("batch_size", 1) > 2:
            node["batch_size"] = 2
        if kind(node) == "Resize":
            node["scale"] = (128, 96)  # padding would give an untrained detector tied scores, in any order
        if node.get("generate") is not None:
            node["generate"] = SCENES | {"frames": 11} if kind(node) == "DriveDataset" else SCENES
        if path == ("model",) and "cell" in node and not starts_trained:
            node["cell"] = 3.2
    return cfg
