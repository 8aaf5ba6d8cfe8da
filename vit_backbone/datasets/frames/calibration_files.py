"""The calibration files of ROS, Kalibr and OpenCV, as the keys of a rig file's camera."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ... import limits
from ...errors import InputError
from ...files import read_text
from ...geometry.poses import numbers, rigid
from .documents import parse_yaml
from .record import naming
from .video import opencv

# Each tool's names, in lower case and without underscores.
_MATRIX = ("cameramatrix", "k", "mtx")
_COEFFICIENTS = ("distortioncoefficients", "distortioncoeffs", "distcoeffs", "distcoeff", "dist", "d")
_MODELS = {
    **dict.fromkeys(("plumb_bob", "rational_polynomial", "radtan", "none", ""), "opencv"),
    **dict.fromkeys(("equidistant", "equi", "fisheye"), "fisheye"),
}
_ARRAY_FILES = (".npz", ".npy", ".pkl", ".p", ".mat")
_NOT_READ = (
    "it is no calibration file that is read. Give ROS's ost.yaml, Kalibr's camchain.yaml or a file from "
    "cv2.FileStorage, or write `intrinsics` and `distortion` in the rig file."
)


class FileCamera(NamedTuple):
    keys: dict[str, Any]  # intrinsics, distortion, and width and height if the file has them
    camera_from_first: np.ndarray | None = None  # from the first camera of Kalibr's chain


def read_calibration_file(path: Path, camera: str, name: str) -> FileCamera:
    """`camera` picks one of Kalibr's cameras. If empty, it is the only one, or the one called `name`."""
    content = _read(path)
    with naming(path):
        if not isinstance(content, dict):
            raise InputError(_NOT_READ)
        chain = {key: own for key, own in content.items() if isinstance(own, dict) and "intrinsics" in own}
        if not chain:
            return FileCamera(_camera_keys(content))
        camera = camera or (min(chain) if len(chain) == 1 else name)
        if camera not in chain:
            raise InputError(f"it holds {', '.join(chain)}. Name one with `calibration_camera`.")
        return FileCamera(_kalibr_keys(chain[camera]), _place_in_chain(chain, camera))


def _read(path: Path) -> Any:
    if path.suffix.lower() in _ARRAY_FILES:
        return None
    if (text := read_text(path, limits.YAML_BYTES)).startswith("# oST"):  # ROS's ost.txt
        return None
    if "opencv-matrix" in text or "opencv_storage" in text:
        return _opencv_storage(text, path)
    if len(re.findall(r"^(?:header|image_width):", text, re.MULTILINE)) > 1:
        raise InputError(f"{path} holds several messages. Keep one, up to its `---`.")
    # `rostopic echo` ends a message with three dashes. OpenVINS starts Kalibr's file as OpenCV would.
    return parse_yaml(re.sub(r"\A%YAML:1.0|\n---\s*\Z", "", text), path)


def _opencv_storage(text: str, path: Path) -> dict[str, Any]:
    """The numbers and matrices in the YAML, XML or JSON of `cv2.FileStorage`."""
    cv2 = opencv()
    try:
        storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        nodes = {key: storage.getNode(key) for key in storage.root().keys()}  # noqa: SIM118  (not a dict)
        content = {key: node.real() for key, node in nodes.items() if node.isReal() or node.isInt()}
        content |= {key: node.string() for key, node in nodes.items() if node.isString()}
        if "cameraResolution" in nodes and (size := nodes["cameraResolution"]).isSeq():
            content["cameraResolution"] = [size.at(index).real() for index in range(size.size())]
        return content | {k: n.mat() for k, n in nodes.items() if n.isMap() and "dt" in n.keys()}  # noqa: SIM118
    except (cv2.error, SystemError) as error:
        raise InputError(f"OpenCV cannot read {path}. Write it again with cv2.FileStorage.") from error


def _camera_keys(content: dict[str, Any]) -> dict[str, Any]:
    values = {str(key).lower().replace("_", ""): value for key, value in content.items()}

    def one_of(keys: tuple[str, ...], usual: str) -> Any:
        if len(found := [values[key] for key in keys if key in values]) != 1:
            raise InputError(f"it must hold one {usual}. Or give `intrinsics` and `distortion` in the rig.")
        return found[0]["data"] if isinstance(found[0], dict) else found[0]

    intrinsics = numbers(one_of(_MATRIX, "camera_matrix"), "camera_matrix", (3, 3))
    model = values.get("distortionmodel")
    if "fisheyemodel" in values:  # as OpenCV's calibration sample writes
        model = "fisheye" if float(values["fisheyemodel"]) else "plumb_bob"
    distortion = _distortion(model, one_of(_COEFFICIENTS, "distortion_coefficients"))
    size = {side: values.get(f"image{side}", values.get(side)) for side in ("width", "height")}
    if "cameraresolution" in values:  # as OpenCV's interactive calibration writes
        size = dict(zip(size, numbers(values["cameraresolution"], "cameraResolution", (2,))))
    return {"intrinsics": intrinsics, "distortion": distortion} | (size if all(size.values()) else {})


def _distortion(model: str | None, given: Any) -> dict[str, Any]:
    """Without a model, four coefficients may be of either lens, so the rig file has to say which."""
    if model is not None and model not in _MODELS:
        raise InputError(f"the lens model {model!r} is not read. Calibrate as plumb_bob or equidistant.")
    coefficients = numbers(given, "the distortion coefficients", (np.size(given),))
    if coefficients[8:].any():
        raise InputError("thin prism and tilt terms are not read. Calibrate with at most 8 coefficients.")
    if model is None and len(coefficients) == 4:
        return {"coefficients": coefficients}
    if _MODELS[model or ""] == "opencv":
        if not coefficients.any():
            return {"model": "pinhole", "coefficients": ()}
        return {"model": "opencv", "coefficients": coefficients[:8]}
    if len(coefficients) < 4 or coefficients[4:].any():  # some ROS drivers add a zero
        raise InputError(f"an equidistant lens has 4 coefficients, not {len(coefficients)}. Check the model.")
    return {"model": "fisheye", "coefficients": coefficients[:4]}


def _kalibr_keys(camera: dict[str, Any]) -> dict[str, Any]:
    if camera["camera_model"] != "pinhole":
        raise InputError(
            f"the camera model {camera['camera_model']!r} is not read. Calibrate as pinhole-radtan or "
            "pinhole-equi."
        )
    return {
        "intrinsics": dict(zip(("fx", "fy", "cx", "cy"), numbers(camera["intrinsics"], "intrinsics", (4,)))),
        "distortion": _distortion(camera["distortion_model"], camera.get("distortion_coeffs") or ()),
        **dict(zip(("width", "height"), camera["resolution"])),
    }


def _place_in_chain(chain: dict[str, Any], camera: str) -> np.ndarray | None:
    """`T_cn_cnm1` of cam2 leads from cam1's frame to its own. None if the chain is broken."""
    placed = np.eye(4)
    while (number := camera.removeprefix("cam")) != "0":
        if not number.isdecimal() or "T_cn_cnm1" not in chain.get(camera, {}):
            return None
        placed = placed @ rigid(chain[camera]["T_cn_cnm1"], f"{camera}.T_cn_cnm1")
        camera = f"cam{int(number) - 1}"
    return placed
