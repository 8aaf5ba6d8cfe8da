"""Boxes from object queries, trained by Hungarian matching, as in DETR3D and BEVFormer."""

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from .box_code import CODE, Detections, Targets, code_errors, decode
from .deformable import DeformableSampling, feed_forward
from .grid import BEVGrid

_HEADS = 4
_METRES_PER_UNIT = 4.0  # of a layer's step, so that a query reaches a box in few updates


class _Layer(nn.Module):
    def __init__(self, dim: int, classes: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(dim) for _ in range(3))
        self.attention = nn.MultiheadAttention(dim, _HEADS)
        self.sampling = DeformableSampling(dim, _HEADS, 1, 4)
        self.output = nn.Linear(dim, dim)
        self.feed_forward = feed_forward(dim)
        self.classify = nn.Linear(dim, classes)
        self.regress = nn.Linear(dim, CODE)
        nn.init.constant_(self.classify.bias, -4.6)
        nn.init.zeros_(self.regress.weight)

    def forward(self, x: Tensor, position: Tensor, at: Tensor, bev: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = x + self.output(self.sampling(self.norms[0](x) + position, bev, at[:, None]))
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
    """Queries start spread over the grid. Each layer moves them and predicts their boxes."""

    def __init__(self, dim: int, classes: int, grid: BEVGrid, queries: int, layers: int = 3) -> None:
        super().__init__()
        self.grid, self.classes = grid, classes
        self.content = nn.Parameter(0.5 * torch.randn(queries, dim))
        self.start = nn.Parameter(torch.quasirandom.SobolEngine(2).draw(queries) * 2 - 1)
        self.position = nn.Sequential(nn.Linear(2, dim), nn.GELU(), nn.Linear(dim, dim))
        self.layers = nn.ModuleList(_Layer(dim, classes) for _ in range(layers))

    def forward(self, bev: Tensor) -> list[tuple[Tensor, Tensor]]:
        """One map [dim, y, x] to each layer's logits and box codes."""
        x, xy, outputs = self.content, self.start * self.grid.reach, []
        for layer in self.layers:
            at = xy / self.grid.reach
            x, logits, code = layer(x, self.position(at), at, bev.permute(1, 2, 0))
            xy = xy + code[:, :2] * _METRES_PER_UNIT
            outputs.append((logits, torch.cat([xy, code[:, 2:]], 1)))
            xy = xy.detach()
        return outputs

    def loss(self, bev: Tensor, targets: list[Targets]) -> dict[str, Tensor]:
        class_loss = box_loss = self.start.new_zeros(())
        for sample, (boxes, labels) in zip(bev, targets):
            for logits, codes in self(sample):
                positive, negative = _focal(logits)
                gain = (positive - negative)[:, labels]
                cost = 2 * gain + 0.25 * (codes[:, None, :2] - boxes[:, :2]).abs().sum(-1)
                queries, matched = linear_sum_assignment(cost.detach().nan_to_num().cpu().numpy())
                class_loss = class_loss + negative.sum() + gain[queries, matched].sum()
                box_loss = box_loss + code_errors(codes[queries], boxes[matched]).sum()
        count = max(sum(len(target.labels) for target in targets), 1) * len(self.layers)
        return {"loss_class": 2 * class_loss / count, "loss_box": 0.25 * box_loss / count}

    def detect(self, bev: Tensor, limit: int) -> list[Detections]:
        results = []
        for sample in bev:
            logits, codes = self(sample)[-1]
            scores, index = logits.sigmoid().flatten().topk(min(limit, logits.numel()))
            results.append(Detections(decode(codes[index // self.classes]), index % self.classes, scores))
        return results
