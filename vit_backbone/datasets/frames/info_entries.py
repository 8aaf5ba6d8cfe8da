"""One entry of an info file, in each dataset's and each mmdet3d version's conventions."""

from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError
from ...geometry.boxes import NO_CLASS, Boxes
from ...geometry.poses import numbers, pose, quaternion_pose, rigid
from . import kitti
from .record import point_count

# What mmdet3d's converters number, for files that do not list their classes.
_CLASSES = {
    "kitti": ("pedestrian", "cyclist", "car", "van", "truck", "person_sitting", "tram", "misc"),
    "waymo": ("car", "pedestrian", "cyclist", "sign"),
}


class View(NamedTuple):
    image: str
    intrinsics: Any
    ego_from_camera: np.ndarray


class Entry(NamedTuple):
    """All in our ego frame."""

    views: dict[str, View]
    world_from_ego: np.ndarray | None
    boxes: Boxes
    ignored_regions: tuple[np.ndarray, ...] = ()


def dataset_of(metainfo: dict, entry: dict) -> str:
    """`kitti`, `waymo`, or `nuscenes` for all that follow its conventions, as Lyft does."""
    name = str(metainfo.get("dataset", metainfo.get("DATASET"))).lower()
    if name in _CLASSES:
        return name
    if "lidar2ego" in entry["lidar_points"]:
        return "nuscenes"
    return "kitti" if kitti.CAMERA in entry["images"] else "waymo"


def class_names(metainfo: dict, dataset: str) -> dict[int, str]:
    if "categories" in metainfo:
        names = {label: name for name, label in metainfo["categories"].items()}
    elif listed := metainfo.get("classes", metainfo.get("CLASSES", _CLASSES.get(dataset))):
        names = dict(enumerate(listed))
    else:
        raise InputError("metainfo names no classes. Give it `categories`, as {name: label}.")
    if not all(isinstance(name, str) and name for name in names.values()):
        raise InputError("a class in metainfo has no name. Give each a name.")
    return {label: name.lower() if dataset in _CLASSES else name for label, name in names.items()} | {
        -1: NO_CLASS
    }


def point_counts(entry: dict) -> np.ndarray:
    """The lidar and radar points in each box of any kind of entry. Negative if unknown."""
    if {"instances", "cam_sync_instances"} & set(entry):
        return np.array([_points(item) for item in _items(entry)])
    counts = [np.ravel(_given(entry, key, -1)) for key in ("num_lidar_pts", "num_radar_pts")]
    return np.array(list(map(point_count, *np.broadcast_arrays(*counts))))


def _given(owner: dict, key: str, default: Any) -> Any:
    """None counts as absent."""
    return default if owner.get(key) is None else owner[key]


def _items(entry: dict) -> list[dict]:
    """Waymo's cameras fire up to 0.1 s from its lidar, so it also gives boxes as the cameras see them."""
    return _given(entry, "cam_sync_instances", _given(entry, "instances", []))


def _points(item: dict) -> float:
    return point_count(item.get("num_lidar_pts"), item.get("num_radar_pts"))


def _world(entry: dict) -> np.ndarray | None:
    return None if entry.get("ego2global") is None else rigid(entry["ego2global"], "ego2global")


def _boxes(values: Any, items: list[dict], names: dict[int, str]) -> Boxes:
    if unknown := [item["bbox_label_3d"] for item in items if item["bbox_label_3d"] not in names]:
        raise InputError(f"a box has the label {unknown[0]}, which metainfo does not name. Add its class.")
    labels = [names[item["bbox_label_3d"]] for item in items]
    return Boxes.of(values, labels, points=[_points(item) for item in items])


def _rows(items: list[dict]) -> np.ndarray:
    return np.array([item["bbox_3d"][:7] for item in items], float).reshape(len(items), 7)


def _with_images(entry: dict) -> dict[str, dict]:
    views = {name: v for name, v in entry["images"].items() if isinstance(v, dict) and v.get("img_path")}
    if not views:
        raise InputError("no camera has an img_path. Create the file again, with its images.")
    return views


def _views(entry: dict, ego_from_lidar: np.ndarray) -> dict[str, View]:
    """Only the route through the lidar includes the car's motion between the sensors' timestamps."""
    return {
        name: View(
            view["img_path"],
            view["cam2img"],
            ego_from_lidar @ np.linalg.inv(rigid(view["lidar2cam"], f"{name}.lidar2cam")),
        )
        for name, view in _with_images(entry).items()
    }


def read_nuscenes(entry: dict, names: dict[int, str]) -> Entry:
    """Boxes are in the lidar's frame, by their centre."""
    ego_from_lidar = rigid(entry["lidar_points"]["lidar2ego"], "lidar2ego")
    items = _items(entry)
    velocities = np.array([_given(item, "velocity", (np.nan, np.nan))[:2] for item in items], float)
    boxes = _boxes(np.hstack([_rows(items), velocities.reshape(len(items), 2)]), items, names)
    return Entry(_views(entry, ego_from_lidar), _world(entry), boxes.moved(ego_from_lidar))


def read_kitti(entry: dict, names: dict[int, str]) -> Entry:
    """Boxes are as in KITTI's labels. DontCare regions are stored as boxes with a negative size."""
    views = {}
    for name, view in _with_images(entry).items():
        intrinsics, reference_from_camera = kitti.split_projection(view["cam2img"], f"{name}.cam2img")
        views[name] = View(view["img_path"], intrinsics, kitti.EGO_FROM_REFERENCE @ reference_from_camera)
    items, regions = [], []
    for item in _items(entry):
        if item["bbox_3d"][3] < 0:
            regions.append(numbers(item["bbox"], "bbox", (4,)))
        else:
            items.append(item)
    boxes = _boxes(kitti.from_camera_frame(_rows(items), kitti.EGO_FROM_REFERENCE), items, names)
    by_camera = tuple(np.reshape(regions if name == kitti.CAMERA else [], (-1, 4)) for name in views)
    return Entry(views, None, boxes, by_camera)


def read_waymo(entry: dict, names: dict[int, str], *, camera_frame: bool) -> Entry:
    """The lidar's frame is the ego frame. Boxes are in it, or in the front camera's, by their bottom."""
    views, items = _views(entry, np.eye(4)), _items(entry)
    if camera_frame:
        values = kitti.from_camera_frame(_rows(items), views["CAM_FRONT"].ego_from_camera)
    else:
        values = np.hstack([_rows(items), np.full((len(items), 2), np.nan)])
        values[:, 2] += values[:, 5] / 2
    return Entry(views, _world(entry), _boxes(values, items, names))


def read_older(entry: dict, box_layout: str | None) -> Entry:
    """nuScenes and Lyft before mmdet3d 1.1."""
    ego_from_lidar, world = (
        quaternion_pose(entry[f"{key}_rotation"], entry[f"{key}_translation"], key)
        for key in ("lidar2ego", "ego2global")
    )
    views = {}
    for name, view in entry["cams"].items():
        matrix = pose(view["sensor2lidar_rotation"], view["sensor2lidar_translation"])
        ego_from_camera = ego_from_lidar @ rigid(matrix, f"{name}.sensor2lidar")
        views[name] = View(view["data_path"], view["cam_intrinsic"], ego_from_camera)
    names = _given(entry, "gt_names", [])
    if len(names) != (count := len(_given(entry, "gt_boxes", []))):
        raise InputError(f"it has {count} gt_boxes and {len(names)} gt_names. Give one name for each box.")
    if not len(names):
        return Entry(views, world, Boxes.of())
    if any(name is None for name in names):
        raise InputError("a box has None in gt_names. Give its class, or remove the box.")
    values = np.array(entry["gt_boxes"], float)[:, :7]
    if box_layout != "mmdet3d-1.0":
        values[:, [3, 4]] = values[:, [4, 3]]
    if box_layout == "bevformer":
        values[:, 6] = -values[:, 6] - np.pi / 2
    velocity = np.array(_given(entry, "gt_velocity", np.full((len(names), 2), np.nan)), float)[:, :2]
    boxes = Boxes.of(np.hstack([values, velocity]), names, points=point_counts(entry))
    cars = values[boxes.labels == "car"]
    if len(cars) > 2 and np.median(cars[:, 3] / cars[:, 4]) < 0.8:
        raise InputError(f"with box_layout={box_layout!r} the cars are wider than long. Try another.")
    return Entry(views, world, boxes.moved(ego_from_lidar))
