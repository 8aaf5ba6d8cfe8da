"""mmdet3d's indoor heads label the background -1, which mmdet's focal loss takes only on a GPU."""

from typing import Any

from torch import Tensor


class AllowBackgroundLabel:
    """An entry of `sys.meta_path` that finds nothing. It acts only once such a head is imported."""

    @staticmethod
    def find_spec(name: str, *_: Any, **__: Any) -> None:
        if name != "mmdet3d.models.dense_heads.imvoxel_head":
            return
        from mmdet.models.losses import FocalLoss

        forward = FocalLoss.forward

        def as_on_a_gpu(self: Any, pred: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            labels = target.masked_fill(target < 0, pred.shape[1]) if target.ndim < pred.ndim else target
            return forward(self, pred, labels, *args, **kwargs)

        FocalLoss.forward = as_on_a_gpu
