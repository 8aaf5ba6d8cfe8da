"""Three plots of what a ViT has learned."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..vit.encoder import Encoder
from ..vit.positions import RelativeBias
from ..vit.spec import Grid

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN = 5  # patches a side in the position plot


def attention_distances(attention: Tensor, grid: Grid, patch: int) -> Tensor:
    """[..., heads, queries, keys] to [heads]: how many pixels away a patch looks, among the patches."""
    centres = torch.cartesian_prod(*(torch.arange(side) for side in grid)).to(attention) * patch
    weights = F.normalize(attention[..., -len(centres) :, -len(centres) :], p=1, dim=-1)
    return (weights * torch.cdist(centres, centres)).sum(-1).movedim(-2, 0).flatten(1).mean(1)


def filter_components(vit: Encoder, count: int = 28) -> Tensor:
    """[count, 3, side, side]: the principal components of the first layer's filters."""
    filters = (
        vit.patch_embed.weight if vit.stem is None else vit.stem.get_parameter("conv1.weight").flatten(1)
    )
    filters, side = filters.detach().float(), round((filters.shape[1] / 3) ** 0.5)
    return (
        torch.linalg.svd(filters - filters.mean(0), full_matrices=False)
        .Vh[:count]
        .unflatten(1, (3, side, side))
    )


def _figure(width: float, title: str) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure((width, 3.6), dpi=110, layout="constrained")
    figure.suptitle(title)
    return figure


def _distance_plot(distances: Tensor) -> "Figure":
    figure = _figure(4.6, "Mean attention distance")
    axes = figure.subplots()
    for head, values in enumerate(distances.T.cpu()):
        axes.plot(values, "o", markersize=4, label=f"head {head}")
    axes.set(xlabel="block", ylabel="pixels", ylim=(0, None))
    axes.legend(fontsize=7, ncols=2)
    return figure


def _position_plot(positions: Any, grids: dict[str, Grid]) -> "Figure":
    from matplotlib import colormaps

    colours = colormaps["RdBu_r"].with_extremes(bad="black")
    figure = _figure(8.4, "Cosine of each position embedding with 25 chosen ones")
    for axes, (name, grid) in zip(figure.subplots(1, 2), grids.items()):
        table = F.normalize(positions(grid).float(), dim=1).unflatten(0, grid).cpu()
        rows, columns = (torch.linspace(0, side - 1, _SHOWN).round().long() for side in grid)
        cosines = F.pad(
            torch.einsum("abc,hwc->abhw", table[rows][:, columns], table), (0, 1, 0, 1), value=np.nan
        )
        shown = axes.imshow(cosines.transpose(1, 2).flatten(2).flatten(0, 1), vmin=-1, vmax=1, cmap=colours)
        axes.set_title(f"{name}: {grid[0]} x {grid[1]}", fontsize=10)
        axes.set_axis_off()
    figure.colorbar(shown, shrink=0.8)
    return figure


def _filter_plot(components: Tensor) -> "Figure":
    figure = _figure(5.6, "Principal components of the patch filters")
    panels = figure.subplots(4, 7).flatten()
    for axes in panels:
        axes.set_axis_off()
    for axes, component in zip(panels, components.cpu()):
        axes.imshow((0.5 + component / (2 * component.abs().max())).permute(1, 2, 0))
    return figure


@torch.no_grad()
def plot_vit(vit: Encoder, images: Tensor) -> dict[str, "Figure"]:
    """matplotlib figures for normalised images: `attention_distance`, `filters`, and any `positions`."""
    spec = vit.spec
    maps = vit.attention(images, range(spec.depth))
    grid = (-(-images.shape[-2] // spec.patch), -(-images.shape[-1] // spec.patch))
    distances = torch.stack([attention_distances(block, grid, spec.patch) for block in maps])
    figures = {"attention_distance": _distance_plot(distances)}
    positions = vit.positions or vit.blocks[0].positions
    if positions is not None and not isinstance(positions, RelativeBias):
        figures["positions"] = _position_plot(positions, {"stored": spec.grid, "interpolated": grid})
    return figures | {"filters": _filter_plot(filter_components(vit))}
