"""Writing the tokens of a whole source of frames, resumably."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import Tensor
from tqdm import tqdm

from ..datasets.frames import list_splits, open_frames
from ..datasets.frames.record import FrameRecord
from ..errors import InputError
from ..files import write_json
from ..geometry.frame import Frame
from ..models.bev.augmentation import fit
from ..models.cameras.stored import weights_hash
from ..vit.checks import check_blocks
from ..vit.model import ViT
from . import token_folder
from .fingerprint import changed_keys, describe_changes, digest, digest_files, fingerprint
from .migrations import token_source_of_version_1
from .token_file import scaled


@dataclass(frozen=True)
class Recipe:
    """How images become tokens."""

    vit: ViT
    weights: str
    blocks: Sequence[int]
    size: tuple[int, int]
    resize: str  # "stretch", "keep_aspect", or "fit" as a BEV model or a planner does

    def prepare(self, frame: Frame) -> Frame:
        return (
            fit(frame, self.size)
            if self.resize == "fit"
            else scaled(frame, self.size, self.resize != "stretch")
        )


@torch.no_grad()
def _encode(vit: ViT, blocks: Sequence[int], frame: Frame) -> tuple[list[Tensor], list[Tensor]]:
    """Each camera's patches and CLS. Cameras of one size share a pass, as in `MultiCameraEncoder`."""
    cameras, patches, cls = defaultdict(list), dict[int, Tensor](), dict[int, Tensor]()
    for camera, size in enumerate(frame.rig.sizes):
        cameras[size].append(camera)
    for group in cameras.values():
        out = vit(vit.normalize([frame.images[camera] for camera in group])[None], blocks)
        patches |= dict(zip(group, torch.stack(out.hidden, 2)[0].unflatten(2, out.grid)))
        cls |= {} if out.cls is None else dict(zip(group, out.cls[0]))
    return [patches[camera] for camera in sorted(patches)], [cls[camera] for camera in sorted(cls)]


def _identity(record: FrameRecord) -> str:
    """Changes with a frame's labels, calibration or images, and not with where its source lies."""
    record.check_images()
    return digest([token_folder.identify(record), digest_files(record.paths)])


def _splits(path: str, identities: list[str], open_split: Callable[[str], Sequence[FrameRecord]]) -> dict:
    position, splits = {identity: index for index, identity in enumerate(identities)}, {}
    for name in list_splits(path):
        with suppress(InputError, KeyError):  # it is empty, or its frames are not among these
            splits[name] = [position[_identity(record)] for record in open_split(name)]
    return splits


def save_token_folder(
    path: str, folder: Path, recipe: Recipe, split: str | None = None, box_layout: str | None = None
) -> dict[str, Any]:
    """Frames that the folder holds already are kept, unless they have changed. Returns the counts."""
    records = open_frames(path, split=split, box_layout=box_layout)
    identities = [_identity(record) for record in tqdm(records, "Checking frames", delay=2)]
    vit, blocks = recipe.vit, check_blocks(recipe.blocks, recipe.vit.spec)
    settings = {
        "fingerprint": weights_hash(vit),
        "spec": json.loads(json.dumps(asdict(vit.spec))),
        "blocks": blocks,
        "speed": vit.speed,
        "size": list(recipe.size),
        "resize": recipe.resize,
    }
    outdated = _outdated_frames(folder, settings, records, identities)
    splits = (
        {split: list(range(len(records)))}
        if split
        else _splits(path, identities, lambda name: open_frames(path, split=name, box_layout=box_layout))
    )
    index = {"format": token_folder.FORMAT, "version": token_folder.VERSION, "weights": recipe.weights}
    index |= settings | {
        "patch": vit.spec.patch,
        "frames": len(records),
        "splits": splits,
        "identities": identities,
        "image_marks": token_folder.image_marks(records),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock", timeout=0):
            for number in outdated:
                token_folder.frame_path(folder, number).unlink(missing_ok=True)
            missing = [
                number
                for number in range(len(records))
                if not token_folder.frame_path(folder, number).exists()
            ]
            write_json(folder / token_folder.INDEX_NAME, index | {"complete": not missing}, indent=None)
            for number in tqdm(missing, "Encoding frames", len(records), initial=len(records) - len(missing)):
                frame = recipe.prepare(records[number].load())
                token_folder.write_frame(
                    token_folder.frame_path(folder, number), frame, *_encode(vit, blocks, frame)
                )
            write_json(folder / token_folder.INDEX_NAME, index | {"complete": True}, indent=None)
    except Timeout as error:
        raise InputError(
            f"Another command is writing {folder}. Wait for it, or choose another -o."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror}. Choose another -o.") from error
    return {"output": str(folder), "frames": len(records), "written": len(missing)}


def _outdated_frames(
    folder: Path, settings: dict[str, Any], records: Sequence[FrameRecord], identities: list[str]
) -> list[int]:
    """Frames of the same source may change or be added. Another source would replace someone's tokens."""
    if not token_folder.is_token_folder(folder):
        if folder.is_file() or any(not path.name.startswith(".") for path in folder.glob("*")):
            raise InputError(
                f"{folder} exists, and holds no tokens. With --all, -o names a new or empty folder."
            )
        return []
    stored = token_folder.read_index(folder)
    old, new = fingerprint({key: stored.get(key) for key in settings}), fingerprint(settings)
    if changed := changed_keys(old, new):
        changes = describe_changes(changed, old, new).replace("fingerprint", "the hash of the weights")
        raise InputError(f"{folder} holds tokens of other settings: {changes}. Choose another -o.")
    if (known := stored.get("identities")) is None:
        as_stored = (
            token_folder.with_stored_digits(record, token_folder.frame_path(folder, number))
            for number, record in enumerate(records)
        )
        source = token_source_of_version_1(records, [token_folder.describe(record) for record in as_stored])
        known = identities if source == stored.get("source") else [""]
    outdated = [number for number, (then, now) in enumerate(zip(known, identities)) if then != now]
    if len(known) > len(identities) or len(outdated) == len(known):
        raise InputError(
            f"{folder} holds the tokens of another source, or of one that has lost frames or "
            "changed throughout. Choose another -o."
        )
    return outdated
