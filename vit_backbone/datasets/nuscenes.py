"""The nuScenes detection task's classes, attributes and splits."""

from ..errors import InputError

# Class -> metres from the car within which it is scored.
RANGES = {
    "car": 50,
    "truck": 50,
    "bus": 50,
    "trailer": 50,
    "construction_vehicle": 50,
    "pedestrian": 40,
    "motorcycle": 40,
    "bicycle": 40,
    "traffic_cone": 30,
    "barrier": 30,
}
CLASSES = tuple(RANGES)
CYCLES = ("motorcycle", "bicycle")
RACK = "static_object.bicycle_rack"
DETECTION_NAMES = {
    **{f"vehicle.{name}": name for name in ("car", "truck", "trailer", *CYCLES)},
    **{
        f"human.pedestrian.{kind}": "pedestrian"
        for kind in ("adult", "child", "construction_worker", "police_officer")
    },
    "vehicle.bus.bendy": "bus",
    "vehicle.bus.rigid": "bus",
    "vehicle.construction": "construction_vehicle",
    "movable_object.barrier": "barrier",
    "movable_object.trafficcone": "traffic_cone",
}
_VAL = (
    "3 12-18 35-36 38-39 92-110 221 268-278 329-332 344-346 519-524 552-565 625-627 629-630 632-638 770-771 "
    "775 777-778 780-784 794-800 802 904-917 919-931 962-963 966-969 971-972 1059-1073"
)
_MINI = {"train": "61 553 655 757 796 1077 1094 1100", "val": "103 916"}
OFFICIAL_SPLITS = {
    "v1.0-trainval": ("train", "val", "mini_train", "mini_val"),
    "v1.0-mini": ("train", "val", "mini_train", "mini_val"),
    "v1.0-test": ("test",),
}


def attribute_from_speed(label: str, speed: float) -> str:
    """The heads predict no attribute, so it follows from the class and the speed."""
    moving = speed > 0.5
    if label == "pedestrian":
        return "pedestrian.moving" if moving else "pedestrian.standing"
    if label in CYCLES:
        return "cycle.with_rider" if moving else "cycle.without_rider"
    if RANGES.get(label) == 50:
        return "vehicle.moving" if moving else "vehicle.parked"
    return ""


def official_split(split: str, scenes: list[str], version: str) -> list[str]:
    """Those of `scenes` that are in the split. In v1.0-mini, `train` and `val` mean the mini splits."""
    if split not in OFFICIAL_SPLITS.get(version, ()):
        raise InputError(
            f'there is no split {split!r}. List its scenes in splits.json: {{"{split}": [NAMES]}}.'
        )
    if split == "test":
        return scenes
    name = split.removeprefix("mini_")
    if version == "v1.0-trainval" and name != split:
        listed = _scene_names(_MINI[name])
        return [scene for scene in scenes if scene in listed]
    val = _scene_names(_MINI["val"] if version == "v1.0-mini" else _VAL)
    return [scene for scene in scenes if (scene in val) == (name == "val")]


def _scene_names(numbers: str) -> set[str]:
    spans = [part.split("-") for part in numbers.split()]
    return {f"scene-{n:04d}" for span in spans for n in range(int(span[0]), int(span[-1]) + 1)}
