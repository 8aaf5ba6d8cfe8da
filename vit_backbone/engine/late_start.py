"""A hook that lets the new layers learn before the ViT does."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.optim import OptimWrapperDict
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from ..errors import InputError
from ..models.backbones.vit_backbone import ViTBackbone


@HOOKS.register_module()
class FreezeViTAtFirst(Hook):
    """Keeps the ViT frozen for the first steps, which makes them quicker.

    The very first step does train the ViT, so that a lack of memory shows at once and not hours later.
    A ViT with LoRA adapters never waits, since its own weights do not change.

    Args:
        steps: How many training steps pass before each `ViTBackbone`'s ViT starts to learn.
    """

    def __init__(self, steps: int = 1000) -> None:
        if not isinstance(steps, int) or steps < 0:
            raise InputError(f"FreezeViTAtFirst.steps must be a whole number from 0, not {steps!r}.")
        self.steps = steps
        self._backbones: list[ViTBackbone] = []
        self._handles: list[Any] = []

    def before_train(self, runner: Runner) -> None:
        backbones = (part for part in runner.model.modules() if isinstance(part, ViTBackbone))
        self._backbones = [part for part in backbones if not part.vit.has_lora]
        if not self._backbones or runner.iter >= self.steps:
            return
        whole = ", which is the rest of this run" if runner.max_iters <= self.steps else ""
        runner.logger.info(f"FreezeViTAtFirst keeps the ViT frozen from step 2 to step {self.steps}{whole}.")
        wrapper = runner.optim_wrapper
        for part in wrapper.values() if isinstance(wrapper, OptimWrapperDict) else [wrapper]:
            self._handles.append(part.optimizer.register_step_pre_hook(self._drop_gradients))

    def _drop_gradients(self, *_: Any) -> None:
        """A distributed run gives a waiting ViT gradients of zero, on which AdamW would still move it."""
        for backbone in self._backbones:
            if not backbone.vit_learns:
                backbone.vit.zero_grad(set_to_none=True)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        for backbone in self._backbones:
            backbone.vit_learns = runner.iter == 0 or runner.iter >= self.steps

    def after_train(self, runner: Runner) -> None:
        for backbone in self._backbones:
            backbone.vit_learns = True
        while self._handles:
            self._handles.pop().remove()
