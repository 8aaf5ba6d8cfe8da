"""The input's side of a swap: mean, std and channel order."""

from ...errors import InputError
from ...vit.spec import ViTSpec
from ..configs import dotted, kind, walk

_UNCLEAR_ORDER = (
    "{} has a mean in RGB order but no {flag}=True, so the pipeline's channel order is unclear. "
    "Load images as BGR, as mmdet does, and set {flag}=True."
)


def swap_normalisation(cfg: dict, spec: ViTSpec) -> list[str]:
    """Normalise for the weights where the config did before: in its pipelines or its data preprocessor."""
    steps = list(walk({key: value for key, value in cfg.items() if key != "model"}))
    loads_rgb = any(_loads_rgb(node) for _, node in steps)
    mean, std = ([round(255 * value, 3) for value in values] for values in (spec.mean, spec.std))
    preprocessors = [
        (path, node)
        for path, node in walk(cfg["model"], ("model",))
        if path[-1] == "data_preprocessor"
        and "data_preprocessor" not in node
        and "teacher_config" not in path
    ]
    changes: list[tuple[tuple, dict, dict]]
    if _normalises_in_pipelines(cfg):
        changes = [
            (path, node, _step_settings(node, dotted(path), mean, std, loads_rgb))
            for path, node in steps
            if _normalises(node)
        ]
        unchanged = {"mean": None, "std": None, "bgr_to_rgb": False, "rgb_to_bgr": False}
        changes += [
            (path, node, {k: v for k, v in unchanged.items() if k in node}) for path, node in preprocessors
        ]
    elif preprocessors:
        changes = [
            (path, node, {"mean": mean, "std": std, **_channel_order(node, dotted(path), loads_rgb)})
            for path, node in preprocessors
        ]
    else:
        raise InputError(
            "it has no model.data_preprocessor and no Normalize step, so its input normalisation is unknown. "
            "Add one."
        )
    places: dict[str, list[str]] = {}
    for path, node, wanted in changes:
        stated = {"bgr_to_rgb": False, "rgb_to_bgr": False, **node}
        if changed := {key: value for key, value in wanted.items() if stated.get(key) != value}:
            _refuse_shared_input(cfg["model"])
            node.update(changed)
            places.setdefault(", ".join(f"{k}={v}" for k, v in changed.items()), []).append(dotted(path))
    return [
        f"{', '.join(names)}: {values}, because the weights were trained on RGB scaled this way."
        for values, names in places.items()
    ]


def _normalises(step: dict) -> bool:
    return "Normalize" in kind(step) and "Points" not in kind(step)


def _normalises_in_pipelines(cfg: dict) -> bool:
    """`data` holds the datasets of a config from before mmengine."""
    readers = (
        {key: value for key, value in cfg.items() if key.endswith("dataloader")} or cfg.get("data") or {}
    )
    does = {
        name: any(_normalises(step) for _, step in walk(reader))
        for name, reader in readers.items()
        if any(node.get("pipeline") for _, node in walk(reader))
    }
    if len(set(does.values())) > 1:
        without, *_, within = sorted(does, key=does.__getitem__)
        raise InputError(
            f"{within} normalises in the pipeline and {without} does not. Normalise in all of them, or only "
            "in model.data_preprocessor."
        )
    return any(does.values())


def _step_settings(step: dict, name: str, mean: list[float], std: list[float], loads_rgb: bool) -> dict:
    """A step's mean is in the order of its output. One with a std below 1 takes values from 0 to 1."""
    if not all(isinstance(step.get(key), list | tuple) for key in ("mean", "std")):
        raise InputError(f"{name} does not list its mean and std, so they cannot be set. Write them out.")
    unit_scale = max(step["std"]) < 1
    wanted: dict = {"mean": mean, "std": std}
    if unit_scale:
        wanted = {key: [round(value / 255, 5) for value in values] for key, values in wanted.items()}
    if "to_rgb" in step or (
        kind(step).lower() in ("normalize", "normalizemultiviewimage") and not unit_scale
    ):
        if not (loads_rgb or step.get("to_rgb", True)) and step["mean"][0] > step["mean"][-1]:
            raise InputError(_UNCLEAR_ORDER.format(name, flag="to_rgb"))
        return wanted | {"to_rgb": not loads_rgb}
    if not loads_rgb:
        raise InputError(
            f"{name} has no to_rgb, and the weights need RGB. Give the step to_rgb if it takes that, or move "
            "its mean and std to model.data_preprocessor."
        )
    return wanted


def _loads_rgb(step: dict) -> bool:
    return kind(step) == "BEVLoadMultiViewImageFromFiles" or step.get("channel_order") == "rgb"


def _channel_order(preprocessor: dict, name: str, loads_rgb: bool) -> dict[str, bool]:
    if loads_rgb:
        return {"bgr_to_rgb": False, "rgb_to_bgr": False}
    if preprocessor.get("rgb_to_bgr"):  # so the pipeline gives RGB
        return {"rgb_to_bgr": False}
    mean = preprocessor.get("mean") or [0]
    if not preprocessor.get("bgr_to_rgb") and mean[0] > mean[-1]:
        raise InputError(_UNCLEAR_ORDER.format(name, flag="bgr_to_rgb"))
    return {"bgr_to_rgb": True}


def _refuse_shared_input(model: dict) -> None:
    for path, node in walk(model, ("model",)):
        if "teacher_backbone" in node or "teacher_config" in node:
            raise InputError(
                f"{dotted(path)} keeps a trained teacher that reads the same input, and these weights need "
                "another normalisation. Choose --weights with the same mean and std."
            )
