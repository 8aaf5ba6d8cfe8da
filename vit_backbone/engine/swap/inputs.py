"""The input's side of a swap: mean, std and channel order."""

from ...errors import InputError
from ...vit.spec import ViTSpec
from ..configs import dotted, kind, walk


def swap_normalisation(cfg: dict, spec: ViTSpec) -> list[str]:
    steps = list(walk({key: value for key, value in cfg.items() if key.endswith("dataloader")}))
    for path, node in steps:
        if "Normalize" in kind(node) and "Points" not in kind(node):
            raise InputError(
                f"{dotted(path)} normalises in the pipeline. Move mean and std to model.data_preprocessor."
            )
    preprocessors = [
        (path, node)
        for path, node in walk(cfg["model"], ("model",))
        if path[-1] == "data_preprocessor"
        and "data_preprocessor" not in node
        and "teacher_config" not in path
    ]
    if not preprocessors:
        raise InputError("it has no model.data_preprocessor, so its input normalisation is unknown. Add one.")
    mean, std = ([round(255 * value, 3) for value in values] for values in (spec.mean, spec.std))
    notes, loads_rgb = [], any(_loads_rgb(node) for _, node in steps)
    for path, node in preprocessors:
        wanted = {"mean": mean, "std": std, **_channel_order(node, dotted(path), loads_rgb)}
        if changed := {key: value for key, value in wanted.items() if node.get(key, False) != value}:
            _refuse_shared_input(cfg["model"])
            node.update(changed)
            values = ", ".join(f"{key}={value}" for key, value in changed.items())
            notes.append(
                f"{dotted(path)}: {values}, because the weights were trained on RGB scaled this way."
            )
    return notes


def _loads_rgb(step: dict) -> bool:
    return kind(step) == "BEVLoadMultiViewImageFromFiles" or step.get("channel_order") == "rgb"


def _channel_order(preprocessor: dict, name: str, loads_rgb: bool) -> dict[str, bool]:
    if loads_rgb:
        return {"bgr_to_rgb": False, "rgb_to_bgr": False}
    if preprocessor.get("rgb_to_bgr"):  # so the pipeline gives RGB
        return {"rgb_to_bgr": False}
    mean = preprocessor.get("mean") or [0]
    if not preprocessor.get("bgr_to_rgb") and mean[0] > mean[-1]:
        raise InputError(
            f"{name} has a mean in RGB order but no bgr_to_rgb=True, so the pipeline's channel order is "
            "unclear. Load images as BGR, as mmdet does, and set bgr_to_rgb=True."
        )
    return {"bgr_to_rgb": True}


def _refuse_shared_input(model: dict) -> None:
    for path, node in walk(model, ("model",)):
        if "teacher_backbone" in node or "teacher_config" in node:
            raise InputError(
                f"{dotted(path)} keeps a trained teacher that reads the same input, and these weights need "
                "another normalisation. Choose --weights with the same mean and std."
            )
