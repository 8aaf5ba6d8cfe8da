"""Plot speed against fidelity from the output of `vit-backbone bench --json`."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

_MARKERS = {
    "exact": "s",
    "openvino-near": "o",
    "fast": "*",
    "openvino-fast": "P",
    "nncf-throughput-transformers": "X",
    "half-tokens": "D",
    "image-0.8": "v",
    "image-0.6": "^",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("-o", "--output", default="speed.png")
    args = parser.parse_args()
    runs = [run for path in args.results for run in json.loads(path.read_text())["runs"]]
    figure = Figure((3.8 * len(runs), 4.0), dpi=100, layout="constrained")
    panels = figure.subplots(1, len(runs), sharey=True, squeeze=False)[0]
    for axes, run in zip(panels, runs):
        rows = run["results"]
        for index, (name, marker) in enumerate(_MARKERS.items()):
            if name in rows:
                axes.plot(
                    rows[name]["speedup"],
                    rows[name]["cosine"],
                    f"C{index}{marker}",
                    markersize=10,
                    label=name,
                )
        if resnets := [
            row["speedup"] for name, row in rows.items() if name.endswith("resnet50") and "nncf" not in name
        ]:
            axes.axvline(max(resnets), color="grey", label="ResNet-50 in floats, at its best")
        axes.axhline(0.95, color="grey", linestyle=":")
        axes.set(title="{0} x {2} x {3}".format(*run["shape"]), xlabel="speed-up over the stock model")
        axes.margins(0.1)
    panels[0].set_ylabel("mean cosine to exact")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(runs) + 1)
    figure.savefig(args.output)
