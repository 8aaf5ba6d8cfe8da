"""Boxes from object queries, trained by Hungarian matching, as in DETR3D and BEVFormer."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from ...tensors import upload
from .box_code import CODE, MAX_BOXES, Detections, code_errors, decode, encode, pick
from .deformable import DeformableSampling, feed_forward
from .grid import BEVGrid
from .records import Targets

_HEADS = 4
_METRES_PER_UNIT = 4.0  # of a layer's step, so that a query reaches a box in few updates


class _Layer(nn.Module):
    def __init__(self, dim: int, classes: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(dim) for _ in range(3))
        self.attention = nn.MultiheadAttention(dim, _HEADS, batch_first=True)
        self.sampling = DeformableSampling(dim, _HEADS, 1, 4)
        self.output = nn.Linear(dim, dim)
        self.feed_forward = feed_forward(dim)
        self.classify = nn.Linear(dim, classes)
        self.regress = nn.Linear(dim, CODE)
        nn.init.constant_(self.classify.bias, -4.6)
        nn.init.zeros_(self.regress.weight)

    def forward(self, x: Tensor, position: Tensor, at: Tensor, bev: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = x + self.output(self.sampling.around(self.norms[0](x) + position, bev, at))
        seen = self.norms[1](x)
        x = x + self.attention(seen + position, seen + position, seen, need_weights=False)[0]
        x = x + self.feed_forward(x)
        final = self.norms[2](x)
        return x, self.classify(final).float(), self.regress(final).float()


def _focal(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The focal loss if each entry is a positive, and if it is a negative."""
    p = logits.sigmoid()
    return -0.25 * (1 - p) ** 2 * F.logsigmoid(logits), -0.75 * p**2 * F.logsigmoid(-logits)


class QueryHead(nn.Module):
    """Reads the grid [batch, dim, y, x] with queries that start all over it, and move with each layer.

    It predicts `boxes` [batch, K, 9], `labels` and `scores` [batch, K], best first.

    Args:
        dim: The grid's width.
        grid: Its cells.
        classes: Their names.
        queries: How many objects it can find.
        layers: How many times the queries read the grid.
    """

    class_layers = ("classify",)  # whose first rows are one for each class

    def __init__(
        self, dim: int, grid: BEVGrid, classes: Sequence[str], queries: int = 900, layers: int = 3
    ) -> None:
        super().__init__()
        self.grid, self.class_names, self.classes = grid, tuple(classes), len(classes)
        self.content = nn.Parameter(0.5 * torch.randn(queries, dim))
        self.start = nn.Parameter(torch.quasirandom.SobolEngine(2).draw(queries) * 2 - 1)
        self.position = nn.Sequential(nn.Linear(2, dim), nn.GELU(), nn.Linear(dim, dim))
        self.layers = nn.ModuleList(_Layer(dim, self.classes) for _ in range(layers))

    def forward(self, bev: Tensor) -> tuple[Tensor, Tensor]:
        """Every layer's logits [layers, batch, queries, classes] and box codes [..., 12]."""
        x, xy = (start.expand(len(bev), -1, -1) for start in (self.content, self.grid.from_unit(self.start)))
        all_logits, codes = [], []
        for layer in self.layers:
            position = self.position(self.grid.to_unit(xy).to(x.dtype))
            x, logits, code = layer(x, position, self.grid.in_cells(xy), bev.permute(0, 2, 3, 1))
            xy = xy + code[..., :2] * _METRES_PER_UNIT
            all_logits.append(logits)
            codes.append(torch.cat([xy, code[..., 2:]], -1))
            xy = xy.detach()
        return torch.stack(all_logits), torch.stack(codes)

    def loss(self, bev: Tensor, targets: Targets) -> dict[str, Tensor]:
        logits, codes = self(bev)
        positive, negative = _focal(logits)
        ignored = torch.stack([targets.ignores(layer[..., :2]) for layer in codes.detach()])
        negative = negative * ~ignored[..., None]
        gain = (positive - negative).gather(3, targets.labels[:, None].expand(*logits.shape[:3], -1))
        apart = (codes[..., None, :2] - targets.boxes[:, None, :, :2]).detach().abs().sum(-1)
        real = targets.mask & self.grid.index(targets.boxes)[1]
        queries = _match((2 * gain.detach() + 0.25 * apart).nan_to_num(), real)
        matched, queries = queries >= 0, queries.clamp(min=0)
        class_loss = negative.sum() + (gain.gather(2, queries[:, :, None])[:, :, 0] * matched).sum()
        box_loss = (code_errors(pick(codes, queries), encode(targets.boxes)) * matched).sum()
        count = real.sum().clamp(min=1) * len(self.layers)
        return {"loss_class": 2 * class_loss / count, "loss_box": 0.25 * box_loss / count}

    def predict(self, bev: Tensor) -> dict[str, Tensor]:
        logits, codes = (layers[-1] for layers in self(bev))
        scores, index = logits.sigmoid().flatten(1).topk(min(MAX_BOXES, logits[0].numel()))
        return Detections(decode(pick(codes, index // self.classes)), index % self.classes, scores)._asdict()


def _match(costs: Tensor, real: Tensor) -> Tensor:
    """For costs [layers, batch, queries, K], each real box's query, or -1. All are read back at once."""
    on_host = costs.where(real[:, None], torch.nan).cpu().numpy()
    assigned = np.full((*costs.shape[:2], costs.shape[3]), -1)
    for index in np.ndindex(*costs.shape[:2]):
        (boxes,) = np.nonzero(~np.isnan(on_host[index][0]))
        queries, matched = linear_sum_assignment(on_host[index][:, boxes])
        assigned[index][boxes[matched]] = queries
    return upload(torch.from_numpy(assigned), costs.device)
