"""Multi-scale deformable attention, whose kernel mmcv calls only for tensors on a GPU."""

from torch import Tensor

from .gradients import add_gradients

__all__ = ["ms_deform_attn_backward", "ms_deform_attn_forward"]


def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor, im2col_step: int
) -> Tensor:
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

    return multi_scale_deformable_attn_pytorch(value, shapes, locations, weights).to(value.dtype)


def ms_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    grad_output: Tensor,
    *gradients: Tensor,
    im2col_step: int,
) -> None:
    add_gradients(
        lambda v, at, w: ms_deform_attn_forward(v, shapes, starts, at, w, im2col_step),
        [value, locations, weights],
        grad_output,
        gradients,
    )
