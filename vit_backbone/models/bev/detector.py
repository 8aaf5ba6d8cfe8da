"""A BEV model as its parts put together: backbone, neck, view transform and heads."""

import copy
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from mmengine.model import BaseModel
from torch import Tensor, nn

from ...errors import InputError
from ...geometry.boxes import Boxes
from ...geometry.frame import Frame
from ...tensors import upload
from ...vit.speed.linear import QuickLinear
from ..backbones.any_backbone import build_image_backbone, init_nested_weights
from ..backbones.frozen import CACHE_GB
from ..cameras.encoder import CALIBRATION_KEYS, MultiCameraEncoder
from ..cameras.tokens import CameraTokens
from ..parts import Part, build_part, constructor_of, kind, refuse_unread
from .augmentation import fit
from .depth import DEPTH_BINS
from .grid import BEVGrid
from .history import BEVStream, History, Memory, split_previous, steps_between
from .image_head.head import ImageHead
from .image_head.inputs import check_upright, standardizing_layers
from .motion import with_velocities
from .records import Prediction, Targets, frame_targets
from .trunk import Trunk

_LOWEST_SCORE = 0.01
_VIEWS, _BOX_HEADS = ("LiftSplat", "BEVCrossAttention"), ("CentreHead", "QueryHead")
Previous = Sequence[Frame | None] | Mapping[str, Tensor] | None


class BEVDetector(BaseModel):
    """Images from any cameras to a BEV grid, and to whatever its heads predict.

    Each part is a module, or a dict with a registered `type`. A part that is built from a dict gets those of
    `dim`, `token_dim`, `grid` and `classes` that its constructor names.

    Args:
        classes: The names of the boxes' classes. In a config, None makes training take those of its data.
        backbone: Anything that takes normalised images [count, 3, H, W] and returns one or more maps
            [count, channels, rows, columns]; or a `ViT`, or an `ImageBackbone`. By default `ViTFeatures`.
        neck: Takes the backbone's maps, and returns maps.
        view: The view transform, from `CameraTokens` of width `dim` to the grid [batch, dim, y, x]. By
            default `BEVCrossAttention`, if a head reads the grid.
        head: One or a list. Each has `loss(bev, targets)` and `predict(bev)`, which return dicts of tensors.
            By default `CentreHead` after a `view`, and otherwise `ImageHead`.
        image_size: What frames are fitted to. Tensors are taken as they are.
        cameras: Names that get an embedding. With none, any rig is accepted.
        dim: The grid's width.
        token_dim: That of the camera tokens; by default `dim`.
        reach, cell, heights, x_range, y_range: Those of the `BEVGrid`.
        freeze_backbone: The backbone does not learn. A neck still does.
        feature_cache: A folder that keeps a frozen backbone's output.
        feature_cache_gb: The most that it holds.
    """

    def __init__(
        self,
        classes: Sequence[str],
        backbone: Part | None = None,
        neck: Part | None = None,
        view: Part | None = None,
        head: Part | Sequence[Part] | None = None,
        *,
        image_size: tuple[int, int] = (448, 1120),
        cameras: Sequence[str] = (),
        dim: int = 256,
        token_dim: int | None = None,
        reach: float = 51.2,
        cell: float = 0.8,
        heights: tuple[float, float] = (-1.0, 3.0),
        x_range: tuple[float, float] | None = None,
        y_range: tuple[float, float] | None = None,
        freeze_backbone: bool = False,
        feature_cache: str | None = None,
        feature_cache_gb: float = CACHE_GB,
        data_preprocessor: Part | None = None,
        **unread: Any,
    ) -> None:
        super().__init__(data_preprocessor)
        refuse_unread(
            unread, BEVDetector, "A part's own keys go in its dict, as in view=dict(type=..., ...)."
        )
        if isinstance(classes, str) or not classes:
            raise InputError(f"classes must list one or more names, not {classes!r}.")
        self.classes, self.image_size, self.dim = tuple(classes), (image_size[0], image_size[1]), dim
        self.grid = BEVGrid(reach, cell, heights, x_range, y_range)
        token_dim, parts = token_dim or dim, self.default_parts(dict(backbone=backbone, view=view, head=head))
        shared = {"dim": dim, "token_dim": token_dim, "grid": self.grid, "classes": self.classes}
        view, heads = (
            parts["view"],
            [_checked_head(build_part(x, "head", **shared)) for x in _listed(parts["head"])],
        )
        if not heads or (view is not None and all(map(_reads_cameras, heads))):
            raise InputError("No head reads the view transform's grid. Add one, or set view=None.")
        features = build_image_backbone(
            parts["backbone"], neck, freeze_backbone, feature_cache, feature_cache_gb
        )
        view = None if view is None else build_part(view, "view", **shared)
        # An ImageHead describes objects from their line of sight, and must not learn the rig from the rays.
        finds_objects = view is not None and bool(_image_heads([view]))
        rays = view is not None and not finds_objects
        self.encoder = MultiCameraEncoder(features, token_dim, cameras=cameras, rays=rays)
        if finds_objects or _image_heads(heads):
            self.encoder.project.insert(0, standardizing_layers(features.width))
        self.view = view
        width = token_dim if view is None else getattr(self.view, "token_dim", dim)
        self.narrow = nn.Identity() if width == token_dim else QuickLinear(token_dim, width)
        self.trunk = nn.Identity() if view is None else Trunk(dim, refines=finds_objects)
        self.heads: Any = nn.ModuleList(heads)
        self._upright = any(getattr(part, "upright", False) for part in (*heads, *_image_heads([self])))
        for part in (self.view, *heads):
            if not _same_grid(getattr(part, "grid", self.grid), self.grid):
                raise InputError(f"{type(part).__name__} has another grid than the model's, {self.grid}.")
            if getattr(part, "class_names", self.classes) != self.classes:
                raise InputError(f"{type(part).__name__} has other classes than the model's, {self.classes}.")

    @staticmethod
    def default_parts(given: Mapping[str, Any]) -> dict[str, Any]:
        """The backbone, the view transform and the heads that these keys mean."""
        backbone, view, head = (given.get(key) for key in ("backbone", "view", "head"))
        head = {"type": "ImageHead" if view is None else "CentreHead"} if head is None else head
        if view is None and not all(map(_reads_cameras, _listed(head))):
            view = {"type": "BEVCrossAttention"}
        if isinstance(view, Mapping) and kind(view) in _VIEWS and "depth_bins" not in view:
            finds_boxes = any(_name_of(part) in _BOX_HEADS for part in _listed(head))
            objects = {"type": "ImageHead"} if finds_boxes else None
            view = {"objects": objects, "depth_bins": DEPTH_BINS, **view}  # both learn from the boxes
        return {
            "backbone": {"type": "ViTFeatures"} if backbone is None else backbone,
            "view": view,
            "head": head,
        }

    def init_weights(self) -> None:
        init_nested_weights(self)

    @property
    def view_has_history(self) -> bool:
        return bool(getattr(self.view, "temporal", False))

    @property
    def temporal(self) -> bool:
        """Whether any part reads the frame before."""
        return self.view_has_history or any(getattr(head, "temporal", False) for head in self.heads)

    def forward(
        self,
        images: Tensor | Sequence[Frame] | None = None,
        previous: Previous = None,
        mode: str = "tensor",
        *,
        targets: Mapping[str, Any] | None = None,
        frame: Sequence[Frame] | None = None,
        **calibration: Any,
    ) -> Any:
        """The grid [batch, dim, y, x]; with `mode` "loss" a dict of losses, with "predict" `Prediction`s.

        Args:
            images: Normalised [batch, cameras, 3, H, W], or a list of frames, which hold all the rest.
            previous: For frames, each one's frame before or None. For tensors, a dict of the earlier
                `images` and calibration, `previous_from_ego` [batch, 4, 4] and the `seconds` [batch] since.
            mode: "tensor", "loss" or "predict".
            targets: `boxes` [batch, K, 7 or 9], `labels` [batch, K] with -1 for padding, and any other
                tensors that a head reads.
            frame: Frames, under the name that `FrameDataset` gives them.
            **calibration: `intrinsics` and `ego_from_camera`, and the rest that `MultiCameraEncoder` takes.
        """
        if mode not in ("tensor", "loss", "predict"):
            raise InputError(f"mode must be tensor, loss or predict, not {mode!r}. Give calibration by name.")
        if unknown := set(calibration) - set(CALIBRATION_KEYS):
            raise InputError(f"The model does not read {min(unknown)!r}. What a head needs goes in targets.")
        inputs = self._fitted(images if frame is None else frame)
        history = self._history(inputs, previous, with_boxes=mode == "predict")
        tokens = self.encode(inputs, **calibration)
        if mode == "predict":
            return self._predictions(tokens, history)
        earlier = self._earlier_grids(history, len(inputs))
        if mode == "tensor":
            return self.heads[0].on_grid(tokens) if self.view is None else self.bev_of(tokens, earlier)
        if _are_frames(inputs):
            targets = frame_targets(inputs, self.classes) | dict(targets or {})
        if not isinstance(targets, Mapping):
            raise InputError("The loss needs targets: a dict with boxes, labels and what your heads read.")
        return self._losses(tokens, earlier, Targets.checked(targets, self.classes, tokens.calibration))

    def loss(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """The same as a call with `mode="loss"`."""
        return self(*args, **kwargs, mode="loss")

    @torch.no_grad()
    def detect(self, *args: Any, **kwargs: Any) -> list[Prediction]:
        """The same as a call with `mode="predict"`, in eval mode. A velocity that is not known is NaN."""
        with _evaluating(self):
            return self(*args, **kwargs, mode="predict")

    def stream(self) -> BEVStream:
        """A callable for one drive's frames in turn, which keeps what the model needs of the last."""

        @torch.no_grad()
        @_evaluating(self)
        def predict(frame: Frame, history: History | None) -> tuple[Prediction, Memory]:
            tokens = self.encode(self._fitted([frame]))
            (found,) = self._predictions(tokens, history)
            return found, self._memory(tokens, [copy.deepcopy(found.boxes)])

        return BEVStream(predict)

    def encode(self, inputs: Any, **calibration: Any) -> CameraTokens:
        """The tokens of fitted frames or of images. They have no ray embedding yet."""
        if _are_frames(inputs) and calibration:
            raise InputError(f"Frames hold their own calibration. Leave out {', '.join(calibration)}.")
        return self.encoder.without_rays(inputs, **calibration)

    def lift(self, tokens: CameraTokens, earlier: Tensor | None = None) -> Tensor:
        """The view transform's grid. `earlier` is the last frame's, in the present ego frame."""
        return self._checked_grid(self.view(*self._view_inputs(tokens, earlier)))  # type: ignore[misc]

    def bev_of(self, tokens: CameraTokens, earlier: Tensor | None = None) -> Tensor | None:
        """What the heads read, if the model has a view transform."""
        return None if self.view is None else self.trunk(self.lift(tokens, earlier))

    def outputs(self, tokens: CameraTokens, earlier: Tensor | None = None) -> dict[str, Tensor]:
        """All that the heads predict, as tensors that start with the batch."""
        bev = self.bev_of(tokens, earlier)
        return _joined(head.predict(tokens if _reads_cameras(head) else bev) for head in self.heads)

    def _fitted(self, inputs: Any) -> Any:
        if isinstance(inputs, Frame):
            raise InputError("Give a list of frames, as in detect([frame]).")
        if any(hasattr(x, "load") for x in (inputs if isinstance(inputs, list | tuple) else [inputs])):
            raise InputError("A record has no images yet. Give a list of frames, as in [record.load()].")
        if inputs is None or isinstance(inputs, str | os.PathLike) or not len(inputs):
            raise InputError("Give the model images, or a list of frames.")
        if not _are_frames(inputs):
            return inputs
        for frame in inputs if self._upright else ():
            check_upright(frame.rig)
        return [fit(frame, self.image_size) for frame in inputs]

    def _view_inputs(self, tokens: CameraTokens, earlier: Tensor | None) -> tuple:
        tokens = self.encoder.with_rays(tokens)
        tokens = replace(tokens, features=tokens.without_padding(self.narrow(tokens.features)))
        return (tokens, earlier) if self.view_has_history else (tokens,)

    def _checked_grid(self, bev: Tensor) -> Tensor:
        if bev.shape[1:] != (wanted := (self.dim, *self.grid.shape)):
            raise InputError(
                f"view must return [batch, dim, y, x] with {list(wanted)}, not {list(bev.shape)}."
            )
        return bev

    def _losses(self, tokens: CameraTokens, earlier: Tensor | None, targets: Targets) -> dict[str, Tensor]:
        if self.view is not None and hasattr(self.view, "forward_and_loss"):
            grid, own = self.view.forward_and_loss(targets, *self._view_inputs(tokens, earlier))
            bev = self.trunk(self._checked_grid(grid))
        else:
            bev, own = self.bev_of(tokens, earlier), {}
        losses = [head.loss(tokens if _reads_cameras(head) else bev, targets) for head in self.heads]
        return _joined([*losses, own])

    def _predictions(self, tokens: CameraTokens, history: History | None) -> list[Prediction]:
        outputs, predictions = self.outputs(tokens, self._earlier_grids(history, len(tokens.features))), []
        arrays = {
            name: (x.float() if x.is_floating_point() else x).detach().cpu().numpy()
            for name, x in outputs.items()
        }
        for sample in range(len(tokens.features)):
            own = {name: values[sample] for name, values in arrays.items()}
            boxes = (
                _boxes(own.pop("boxes"), own.pop("labels"), own.pop("scores"), self.classes)
                if "boxes" in own
                else Boxes.of()
            )
            about = {"grid": self.grid, "classes": self.classes, "finds_boxes": "boxes" in outputs}
            predictions.append(Prediction({"vehicles": None, **own, **about}, boxes=boxes))
        for index, step in enumerate(history.steps if history else ()):
            found, old = predictions[step.sample], history.memory.boxes  # type: ignore[union-attr]
            if math.isnan(step.seconds) and self.temporal:  # history shows how far things moved, not how fast
                found.boxes.values[:, 7:] = np.nan
            elif old is not None and "boxes" in outputs and outputs["boxes"].shape[2] == 7:
                moved = old[index].moved(np.linalg.inv(step.previous_from_ego))
                found["boxes"] = with_velocities(found.boxes, moved, step.seconds)
        return predictions

    def _history(self, inputs: Any, previous: Previous, with_boxes: bool) -> History | None:
        if not previous or not (self.temporal if with_boxes else self.view_has_history):
            return None
        if isinstance(previous, Mapping) == _are_frames(inputs):
            raise InputError("previous must be a list for frames, and a dict of tensors for images.")
        if isinstance(previous, Mapping):
            steps, calibration = split_previous(previous)
            earlier: Any = calibration.pop("images")
        else:
            steps, calibration = steps_between(inputs, previous), {}
            earlier = [previous[step.sample] for step in steps]
        if not steps:
            return None
        with torch.no_grad():
            tokens = self.encode(self._fitted(earlier), **calibration)
            matches = with_boxes and any(getattr(head, "temporal", False) for head in self.heads)
            boxes = [found.boxes for found in self._predictions(tokens, None)] if matches else None
            memory = self._memory(tokens, boxes)
        torch.clear_autocast_cache()  # or the main pass would reuse casts that have no gradient
        return History(steps, memory)

    def _memory(self, tokens: CameraTokens, boxes: list[Boxes] | None) -> Memory:
        matches = any(getattr(head, "temporal", False) for head in self.heads)
        return Memory(self.lift(tokens) if self.view_has_history else None, boxes if matches else None)

    def _earlier_grids(self, history: History | None, batch: int) -> Tensor | None:
        """Each sample's previous grid in its present ego frame, or zeros."""
        if history is None or history.memory.grids is None:
            return None
        samples, motions, _ = zip(*history.steps)
        old = self.grid.align(history.memory.grids, np.stack(motions).astype(np.float32))
        return old.new_zeros(batch, *old.shape[1:]).index_copy(0, upload(samples, old.device), old)


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    training = [module for module in model.modules() if module.training]
    if training:
        model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True


def _are_frames(inputs: Any) -> bool:
    return not isinstance(inputs, Tensor) and isinstance(inputs[0], Frame)


def _image_heads(parts: Iterable[nn.Module]) -> list[ImageHead]:
    return [inner for part in parts for inner in part.modules() if isinstance(inner, ImageHead)]


def _name_of(part: Any) -> str:
    return kind(part) if isinstance(part, Mapping) else type(part).__name__


def _listed(head: Any) -> list[Any]:
    return list(head) if isinstance(head, list | tuple) else [head]


def _reads_cameras(head: Any) -> bool:
    built_from = constructor_of(head) if isinstance(head, Mapping) and "type" in head else head
    return bool(getattr(built_from, "reads_cameras", False))


def _checked_head(head: nn.Module) -> nn.Module:
    if not (hasattr(head, "loss") and hasattr(head, "predict")):
        raise InputError(
            f"head: {type(head).__name__} needs the methods loss(bev, targets) and predict(bev)."
        )
    return head


def _same_grid(theirs: Any, ours: BEVGrid) -> bool:
    return not isinstance(theirs, BEVGrid) or (
        theirs.shape == ours.shape and np.allclose(theirs.edges, ours.edges)
    )


def _joined(results: Iterable[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """A name that an earlier part has used gets a number: `boxes`, `boxes_2` and so on."""
    joined: dict[str, Tensor] = {}
    for result in results:
        for name, value in result.items():
            names = itertools.chain([name], (f"{name}_{count}" for count in itertools.count(2)))
            joined[next(free for free in names if free not in joined)] = value
    return joined


def _boxes(values: np.ndarray, labels: np.ndarray, scores: np.ndarray, classes: Sequence[str]) -> Boxes:
    """Without those that score next to nothing."""
    if np.isnan(scores).any():
        raise InputError("The model's scores are NaN. Check that its images and its weights are finite.")
    kept = scores > _LOWEST_SCORE
    values = np.pad(values[kept], ((0, 0), (0, 9 - values.shape[1])), constant_values=np.nan)
    return Boxes.of(values, np.array(classes)[labels[kept]], scores[kept])
