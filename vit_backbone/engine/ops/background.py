"""mmdet3d's indoor heads label the background -1, which mmdet's focal loss takes only on a GPU."""

from torch import nn


def relabel_background(owner: nn.Module, name: str, part: nn.Module | None) -> None:
    """A hook for the moment at which a module is given a part."""
    if type(part).__name__ == "FocalLoss" and type(owner).__module__.startswith("mmdet3d.") and part:
        part.register_forward_pre_hook(_as_last_class)


def _as_last_class(loss: nn.Module, inputs: tuple) -> tuple:
    if len(inputs) < 2:
        return inputs
    logits, labels, *others = inputs
    return logits, labels.masked_fill(labels < 0, logits.shape[1]), *others
