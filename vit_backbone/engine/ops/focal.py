"""Sigmoid focal loss, which mmdet calls only for tensors on a GPU."""

import torch
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from .gradients import add_gradients

__all__ = ["sigmoid_focal_loss_backward", "sigmoid_focal_loss_forward"]


def _loss(logits: Tensor, target: Tensor, weight: Tensor, gamma: float, alpha: float) -> Tensor:
    """A target equal to the number of classes is background."""
    positive = target[:, None] == torch.arange(logits.shape[1], device=target.device)
    loss = sigmoid_focal_loss(logits, positive.to(logits), alpha, gamma)
    return loss * weight[target, None] if weight.numel() else loss


def sigmoid_focal_loss_forward(
    logits: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    output.copy_(_loss(logits, target, weight, gamma, alpha))


def sigmoid_focal_loss_backward(
    logits: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    add_gradients(
        lambda x: _loss(x, target, weight, gamma, alpha), [logits], torch.ones_like(logits), [grad_input]
    )
