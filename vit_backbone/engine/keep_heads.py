"""A hook that starts a swapped model from the trained one that it replaces."""

import copy
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from mmengine import dist
from mmengine.hooks import Hook
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import HOOKS, MODELS
from mmengine.runner import Runner
from torch import Tensor, nn

from ..errors import InputError
from ..models.backbones.fitting import fit_levels, settle_statistics
from ..models.backbones.padding import unpadded_sizes
from ..vit.weights.layout import list_briefly
from ..vit.weights.sources import State, read_checkpoint

_PREFIX = "backbone."


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


@HOOKS.register_module()
class KeepHeads(Hook):
    """Before the first step, loads all of a trained model but its backbone, and fits the new one to that.

    Args:
        checkpoint: A file or an http(s) address of the trained model.
        old_backbone: The config entry of its backbone.
        old_preprocessor: The config entry of its data preprocessor.
        images: How many training images the fit sees. Their labels are not used.
    """

    priority = "VERY_HIGH"

    def __init__(
        self, checkpoint: str, old_backbone: dict, old_preprocessor: dict, images: int = 100
    ) -> None:
        if not isinstance(images, int) or images < 1:
            raise InputError(f"KeepHeads.images must be a whole number from 1, not {images!r}.")
        self.checkpoint, self.images = checkpoint, images
        self.old_backbone, self.old_preprocessor = old_backbone, old_preprocessor

    def before_train(self, runner: Runner) -> None:
        if runner.iter or runner.cfg.get("load_from"):
            runner.logger.info("KeepHeads does nothing, as this run starts from a checkpoint of its own.")
            return
        model = getattr(runner.model, "module", runner.model)
        if getattr(model.backbone, "conv_branch", None) is None:
            raise InputError("KeepHeads needs a ViTBackbone with a conv_branch at model.backbone.")
        state = read_checkpoint(self._local_file()).state
        state = {key.removeprefix("module."): value for key, value in state.items()}
        old_backbone = self._load_old_backbone(state).to(next(model.parameters()).device)
        for line in self._load_heads(model, state):
            runner.logger.info(f"KeepHeads {line}")

        examples = partial(self._examples, runner.train_dataloader, model.data_preprocessor)
        average, total = (partial(dist.all_reduce, op=op) for op in ("mean", "sum"))
        settle_statistics(model.backbone, (new for new, _ in examples(max(self.images // 5, 1))), average)
        pairs = ((new, old_backbone(old)) for new, old in examples(self.images))
        shares = zip(fit_levels(model.backbone, pairs, total), model.backbone.strides)
        runner.logger.info(
            "KeepHeads fitted the new maps to the old backbone's. On the images of the fit, they explain "
            + ", ".join(f"{share:.0%} of the variance at stride {stride}" for share, stride in shares)
        )
        model.train()

    def _local_file(self) -> Path:
        """mmengine would unpickle a download without any limit on what it runs."""
        if not is_url(self.checkpoint):
            return Path(self.checkpoint)
        name = hashlib.sha256(self.checkpoint.encode()).hexdigest()[:16] + Path(self.checkpoint).suffix
        path = Path(torch.hub.get_dir(), "checkpoints", name)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                torch.hub.download_url_to_file(self.checkpoint, str(path))
            except OSError as error:
                raise InputError(
                    f"Cannot download {self.checkpoint}: {error}. Give a local file as KeepHeads' checkpoint."
                ) from error
        return path

    def _load_old_backbone(self, state: State) -> nn.Module:
        backbone = revert_sync_batchnorm(MODELS.build(copy.deepcopy(self.old_backbone)))
        stored = {key.removeprefix(_PREFIX): value for key, value in state.items() if key.startswith(_PREFIX)}
        tensors = _floats(backbone)
        if lacking := [
            key for key in tensors if key not in stored or stored[key].shape != tensors[key].shape
        ]:
            raise InputError(
                f"{self.checkpoint} lacks the old backbone's "
                f"{list_briefly([_PREFIX + key for key in lacking])}. "
                "Give a checkpoint of the config that was swapped."
            )
        backbone.load_state_dict({key: stored[key] for key in tensors}, strict=False)
        backbone.eval()
        return backbone

    def _load_heads(self, model: nn.Module, state: State) -> list[str]:
        """Returns a report of what was loaded, and what was not."""
        tensors = {key: value for key, value in _floats(model).items() if not key.startswith(_PREFIX)}
        loaded = [key for key in tensors if key in state and state[key].shape == tensors[key].shape]
        if not loaded:
            raise InputError(
                f"{self.checkpoint} holds no neck or head of this model. Give a whole trained model."
            )
        for key in loaded:
            tensors[key].copy_(state[key])
        parts = Counter(key.partition(".")[0] for key in loaded)
        report = [
            f"loaded from {self.checkpoint}: " + ", ".join(f"{k} ({n} tensors)" for k, n in parts.items())
        ]
        faults = {
            "did not load, as their shapes differ (another number of classes?)": tensors.keys()
            & state.keys() - {*loaded},
            "did not load, as the checkpoint lacks them": tensors.keys() - state.keys(),
            "has no use for": {
                k for k in state.keys() - model.state_dict().keys() if not k.startswith(_PREFIX)
            },
        }
        return report + [f"{what}: {', '.join(sorted(keys))}" for what, keys in faults.items() if keys]

    def _examples(self, loader: Any, preprocessor: nn.Module, count: int) -> Iterator[tuple[Tensor, Tensor]]:
        """This process's share of the images, each as the new and as the old backbone takes it."""
        old_preprocessor = MODELS.build(copy.deepcopy(self.old_preprocessor)).to(preprocessor.device)
        for index in _even_indices(len(loader.dataset), count):
            batch = loader.collate_fn([loader.dataset[index]])
            new, old = (
                prepare(copy.deepcopy(batch), False)["inputs"] for prepare in (preprocessor, old_preprocessor)
            )
            height, width = unpadded_sizes(new)[0].tolist()
            yield new[..., :height, :width], old


def _floats(module: nn.Module) -> State:
    return {k: v for k, v in module.state_dict().items() if isinstance(v, Tensor) and v.is_floating_point()}


def _even_indices(length: int, count: int) -> Iterable[int]:
    """Indices evenly over a dataset; at least one for each process."""
    rank, processes = dist.get_dist_info()
    count = max(min(count, length), processes)
    return (step * length // count for step in range(rank, count, processes))
