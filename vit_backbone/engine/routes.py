"""The route follower, its dataset and its metric, for mmengine."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.evaluator import BaseMetric
from mmengine.model import BaseModel
from mmengine.registry import DATASETS, METRICS, MODELS
from torch import Tensor

from ..datasets.routes import draw_routes, free_distances
from ..errors import InputError
from ..evaluation.routes import score_routes
from ..formats.checkpoint import Checkpoint
from ..geometry.frame import Frame
from ..models.backbones.features import ViTFeatures
from ..models.cameras.tokens import CameraTokens
from ..models.vlm.model import DEFAULT_VLM, CameraVLM
from ..models.vlm.routes import RouteFollower
from .frame_dataset import open_or_generate
from .loading import load_strictly


@DATASETS.register_module()
class RouteDataset(torch.utils.data.Dataset):
    """Each frame of a source or a token folder, with random routes and how far each is free.

    Args:
        routes: How many each frame gets.
        seed: With one, a frame always gets the same routes, as scoring needs. Without, new ones each time.
    """

    def __init__(
        self,
        path: str,
        split: str | None = None,
        box_layout: str | None = None,
        generate: dict[str, Any] | None = None,
        routes: int = 8,
        seed: int | None = None,
    ) -> None:
        if routes < 2:
            raise InputError(f"routes must be 2 or more, so that they can be shuffled, not {routes}.")
        self.frames, report = open_or_generate(path, split, box_layout, generate)
        if not report.labels:
            raise InputError(f"{path} has no boxes, so nothing says whether a route is blocked. Add them.")
        self.routes, self.seed, self.metainfo = routes, seed, dict[str, Any]()

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> dict[str, Any]:
        frame = self.frames[index].load()
        rng = np.random.default_rng(np.random.randint(2**31) if self.seed is None else (self.seed, index))
        routes = draw_routes(frame.rig, self.routes, rng)
        free = np.minimum(
            *(free_distances(routes, boxes) for boxes in (frame.annotations, frame.ignored_boxes))
        )
        return {"frame": frame, "routes": routes, "free": free}


@MODELS.register_module()
class RouteVLM(BaseModel):
    """A `RouteFollower` whose LoRA and route encoder learn. Its checkpoints hold only those.

    Args:
        pretrained: As for `CameraVLM.from_pretrained`, and so are `speed` and `image_size`.
        dim: The width of the route's tokens.
        lora: The arguments of `CameraVLM.add_lora`.
        blocks: As for `RouteFollower`, and so is `risk`.
        answered: As for `RouteFollower.loss`: how many of a training batch's routes the language model reads.
    """

    def __init__(
        self,
        pretrained: str = DEFAULT_VLM,
        speed: str | float = "near",
        image_size: tuple[int, int] = (384, 624),
        dim: int = 64,
        lora: dict[str, Any] | None = None,
        blocks: Sequence[int] | None = (3, 7),
        risk: float = 0.1,
        answered: int | None = None,
        data_preprocessor: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(data_preprocessor)
        vlm = CameraVLM.from_pretrained(
            pretrained, speed=speed, image_size=image_size, streams={"route": dim}
        )
        vlm.add_lora(**(lora or {}))
        self.follower, self.answered = RouteFollower(vlm, blocks, risk), answered
        learned = {name for name, parameter in self.named_parameters() if parameter.requires_grad}
        self._pretrained = set(super().state_dict()) - learned
        self._grey: dict[tuple[int, int], Tensor] = {}

    def forward(
        self, frame: list[Frame], routes: list[np.ndarray], free: list[np.ndarray], mode: str = "tensor"
    ) -> Any:
        points = torch.from_numpy(np.array(routes))
        if mode == "loss":
            return self.follower.loss(frame, points, torch.from_numpy(np.array(free)), self.answered)
        seen = [self.follower.encode(one) for one in frame]
        answers = self.follower(seen, points)
        if mode != "predict":
            return answers
        blank = self.follower([self._blank(cameras) for cameras in seen], points).blocked
        fields = {"blocked": answers.blocked, "blank": blank, "stop": answers.stop}
        return [{key: x[index].cpu().numpy() for key, x in fields.items()} for index in range(len(frame))]

    def _blank(self, cameras: CameraTokens) -> CameraTokens:
        """The same cameras' tokens, were their images grey. Those depend only on a map's size."""
        vit, features = self.follower.vlm.vit, torch.zeros_like(cameras.features)
        for slot, (rows, columns) in zip(features[0], cameras.grids[0]):
            if (rows, columns) not in self._grey:
                image = torch.full((1, 3, rows * cameras.stride, columns * cameras.stride), 0.5)
                tower = ViTFeatures(vit, (*(self.follower.blocks or ()), -1))
                self._grey[rows, columns] = tower(vit.normalize(image))[0]
            slot[:rows, :columns] = self._grey[rows, columns]
        return replace(cameras, features=features)

    def state_dict(self, *args: Any, prefix: str = "", **kwargs: Any) -> dict[str, Tensor]:
        state = super().state_dict(*args, prefix=prefix, **kwargs)
        for name in self._pretrained:
            del state[prefix + name]
        return state

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any) -> None:
        own = super().state_dict()
        state.update({prefix + name: own[name] for name in self._pretrained})
        super()._load_from_state_dict(state, prefix, *args, **kwargs)


@METRICS.register_module()
class RouteMetric(BaseMetric):
    """The AUC of "blocked within 20 m", with its two controls, and whether the waypoints stop in time."""

    default_prefix = "route"

    def process(self, data_batch: dict[str, Any], data_samples: Sequence[dict]) -> None:
        self.results += [{"free": free, **sample} for free, sample in zip(data_batch["free"], data_samples)]

    def compute_metrics(self, results: list[dict]) -> dict[str, float]:
        return score_routes(**{key: np.array([result[key] for result in results]) for key in results[0]})


def load_route_follower(cfg: Config, checkpoint: Checkpoint) -> RouteFollower:
    wrapper = MODELS.build(cfg.model)
    load_strictly(wrapper, checkpoint)
    return wrapper.follower.eval()
