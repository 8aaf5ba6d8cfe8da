"""The learning curves of several runs."""

import numpy as np

_TITLES = {"loss": "training loss", "val_mAP": "validation mAP"}


def draw_curves(runs: dict[str, list[dict[str, dict[int, float]]]]) -> np.ndarray:
    """For each model and seed, each curve's values by step. A model's seeds share a colour."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    validated = any(curves["val_mAP"] for seeds in runs.values() for curves in seeds)
    shown = list(_TITLES) if validated else ["loss"]
    canvas = FigureCanvasAgg(Figure(figsize=(5 * len(shown), 4), layout="constrained"))
    for position, curve in enumerate(shown, 1):
        axes = canvas.figure.add_subplot(1, len(shown), position)
        for colour, (name, seeds) in enumerate(runs.items()):
            for index, curves in enumerate(seeds):
                steps, label = sorted(curves[curve]), None if index else name
                axes.plot(steps, [curves[curve][step] for step in steps], f"C{colour}.-", label=label)
        axes.set(title=_TITLES[curve], xlabel="step", xlim=0, ylim=0)
        axes.legend()
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
