"""The learning curves of several runs."""

import numpy as np

_TITLES = {"loss": "training loss", "val_mAP": "validation mAP"}


def draw_curves(runs: dict[str, list[dict[str, dict[int, float]]]]) -> np.ndarray:
    """For each model and seed, each curve's values by step. A model's seeds share a colour."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    canvas = FigureCanvasAgg(Figure(figsize=(10, 4), layout="constrained"))
    for axes, (curve, title) in zip(canvas.figure.subplots(1, len(_TITLES)), _TITLES.items()):
        for colour, (name, seeds) in enumerate(runs.items()):
            for index, curves in enumerate(seeds):
                steps, label = sorted(curves[curve]), None if index else name
                axes.plot(steps, [curves[curve][step] for step in steps], f"C{colour}.-", label=label)
        logged = any(curves[curve] for seeds in runs.values() for curves in seeds)
        axes.set(title=title if logged else f"{title}: the runs logged none", xlabel="step", xlim=0, ylim=0)
        axes.legend()
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
