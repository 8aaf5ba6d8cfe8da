"""A ViT with a classification head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..files import PathLike
from ..vit.images import fit_image
from ..vit.model import ViT
from ..vit.spec import Grid
from ..vit.weights.sources import read_checkpoint


def _sides(size: int | dict[str, int]) -> Grid:
    return (size, size) if isinstance(size, int) else (size["height"], size["width"])


class Classifier(nn.Module):
    """Logits from the ViT's `pooled` token: CLS or the mean.

    Args:
        vit: The encoder.
        labels: The class names, two or more.
        pre_logits: The width of a tanh layer before the head, or 0 for none.
        image_size: The (height, width) that `top_labels` scales to; by default the ViT's own.
    """

    def __init__(
        self, vit: ViT, labels: Sequence[str], pre_logits: int = 0, image_size: Grid | None = None
    ) -> None:
        super().__init__()
        if isinstance(labels, str) or len(labels) < 2:
            raise InputError(f"labels must list two or more class names, not {labels!r}.")
        spec = vit.spec
        self.vit, self.labels = vit, tuple(labels)
        rows, columns = image_size or (spec.patch * side for side in spec.grid)
        self.fitting: tuple = ((rows, columns),)  # the arguments of fit_image
        self.pre_logits = (
            nn.Sequential(nn.Linear(spec.width, pre_logits), nn.Tanh()) if pre_logits else nn.Identity()
        )
        self.head = nn.Linear(pre_logits or spec.width, len(labels))

    @classmethod
    def from_pretrained(
        cls, source: PathLike = "google/vit-base-patch16-224", speed: str | float = "exact"
    ) -> "Classifier":
        """A transformers ViTForImageClassification or DeiTForImageClassification, in eval mode."""
        checkpoint = read_checkpoint(source)
        config, processor = checkpoint.config, checkpoint.preprocessor
        head = {
            k.removeprefix("classifier."): v
            for k, v in checkpoint.state.items()
            if k.startswith("classifier.")
        }
        if config.get("model_type") not in ("vit", "deit") or set(head) != {"weight", "bias"}:
            raise InputError(
                f"{source} has no classification head of transformers' ViT or DeiT. "
                "Use one such as google/vit-base-patch16-224, or train classification/folder_vit-s.py."
            )
        names = config.get("id2label", {})
        labels = [names.get(str(index), f"LABEL_{index}") for index in range(len(head["bias"]))]
        model = cls(ViT.from_pretrained(source, speed=speed), labels)
        model.head.load_state_dict(head)
        if "size" in processor:
            try:
                crop = _sides(processor["crop_size"]) if processor.get("do_center_crop") else None
                mode = "bicubic" if processor.get("resample") == 3 else "bilinear"
                model.fitting = (_sides(processor["size"]), crop, mode)
            except KeyError as error:
                raise InputError(
                    f"{source}: preprocessor_config.json must give sizes as height and width."
                ) from error
        return model.eval()

    def forward(self, images: Tensor) -> Tensor:
        """Normalised images of any size to logits [..., labels]."""
        return self.head(self.pre_logits(self.vit(images).pooled))

    @torch.no_grad()
    def top_labels(self, image: Tensor, count: int = 5) -> list[tuple[str, float]]:
        """The likeliest labels of an RGB uint8 [3, H, W] image, with their probabilities."""
        chances = self(self.vit.normalize([fit_image(image, *self.fitting)]))[0].softmax(0)
        best = chances.topk(min(count, len(chances)))
        return [
            (self.labels[index], chance) for chance, index in zip(best.values.tolist(), best.indices.tolist())
        ]
