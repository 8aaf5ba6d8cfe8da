"""The study's models, and the one recipe that trains them all."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models import resnet18

from vit_backbone import Classifier, ViT, ViTSpec
from vit_backbone.vit.images import normalize
from vit_backbone.vit.spec import IMAGENET_MEAN, IMAGENET_STD
from vit_backbone.vit.weights.sources import read_checkpoint

RESNET = "timm/resnet18.a1_in1k"
_BATCH, _RATE = 32, 2e-3


def scaled(images: Tensor, scale: float = 1) -> Tensor:
    """Stored images as model input, at `scale` times the training size."""
    size = [round(side * scale / 2) for side in images.shape[2:]]
    return normalize(
        F.interpolate(images, size, mode="bilinear", antialias=True), IMAGENET_MEAN, IMAGENET_STD
    )


def small_vit(images: Tensor, classes: int, **fields: Any) -> Classifier:
    grid = (images.shape[2] // 8, images.shape[3] // 8)
    spec = ViTSpec(width=48, depth=3, heads=3, mlp_width=96, patch=8, grid=grid).changed(**fields)
    return Classifier(ViT(spec), list(map(str, range(classes))))


def from_images(kind: str, images: Tensor, classes: int) -> nn.Module:
    if kind == "ResNet-18":
        return resnet18(num_classes=classes)
    model = small_vit(images, classes, stem="patch" if kind == "ViT" else "resnet18")
    if kind == "hybrid, pretrained stem":
        model.vit.load_stem(RESNET)
    return model


@torch.no_grad()
def frozen_features(kind: str, images: Tensor) -> Tensor:
    """A pretrained network's pooled output, at 56 pixels a side, for a linear head."""
    batches = scaled(images, 1.75).split(64)
    if "ResNet" in kind:
        net = resnet18().eval()
        net.load_state_dict(read_checkpoint(RESNET).state)
        net.fc = nn.Identity()
        features = torch.cat([net(batch) for batch in batches])
    else:
        vit = ViT.from_pretrained()
        features = torch.cat([vit(batch).pooled for batch in batches])
    return F.layer_norm(features, features.shape[1:])


def fit(model: nn.Module, inputs: Tensor, labels: Tensor, steps: int) -> nn.Module:
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, _RATE, steps, pct_start=0.1, cycle_momentum=False
    )
    for batch in torch.randint(len(labels), (steps, _BATCH)):
        optimiser.zero_grad()
        F.cross_entropy(model(inputs[batch]), labels[batch]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def accuracy(model: nn.Module, inputs: Tensor, labels: Tensor) -> float:
    """The mean of the classes' recalls, in percent."""
    right = torch.cat([model(batch) for batch in inputs.split(64)]).argmax(1) == labels
    return 100 * float(
        torch.stack([right[labels == label].float().mean() for label in labels.unique()]).mean()
    )
