"""Plot mAP against whole-model latency, for a trained ViT model in each speed mode and for its ResNet twin.

Both are 2D detectors, or both BEV models. With the engine OpenVINO, it runs the whole backbone of either,
and torch runs the neck and heads. Scores are kept in the output folder, so a second run only times.
"""

import argparse
import functools
import statistics
import time
import uuid
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from matplotlib.figure import Figure
from mmengine.config import DictAction
from torch import Tensor, nn

from vit_backbone import ViT
from vit_backbone.engine import running
from vit_backbone.engine.configs import load_config, walk
from vit_backbone.engine.internals import config_tree
from vit_backbone.files import read_json, write_json
from vit_backbone.models.backbones.conv_branch import ConvBranch
from vit_backbone.models.backbones.features import ResNetFeatures
from vit_backbone.vit.speed import cpu

_TIMED_SAMPLES = 4


class Setting(NamedTuple):
    backbone: str
    speed: str
    engine: str
    scale: float = 1.0  # of the images' sides, against those that it was trained on

    def __str__(self) -> str:
        parts = (self.backbone, self.speed, self.engine, f"images x{self.scale}" * (self.scale != 1))
        return ", ".join(filter(None, parts))


SETTINGS = (
    Setting("ViT", "exact", "torch"),
    Setting("ViT", "fast", "torch"),
    Setting("ViT", "near", "openvino"),
    Setting("ViT", "fast", "openvino"),
    Setting("ViT", "near", "openvino", 0.8),
    Setting("ViT", "fast", "openvino", 0.8),
    Setting("ResNet", "", "torch"),
    Setting("ResNet", "", "openvino"),
    Setting("ResNet", "", "openvino", 0.8),
)


def _run_in_openvino(module: nn.Module) -> None:
    """Compile a convolutional network for each size that it meets, which is OpenVINO's quickest way."""
    from vit_backbone.vit.speed.openvino.engine import compile_graph
    from vit_backbone.vit.speed.openvino.package import ov, without_telemetry

    example = torch.zeros(1, 3, 64, 64)
    gives_one_map = isinstance(module(example), Tensor)
    with without_telemetry():
        graph = ov.convert_model(module, example_input=example)

    @functools.cache
    def compiled(shape: tuple[int, ...]) -> Any:
        graph.reshape(list(shape))
        return compile_graph(graph, cpu.BFLOAT16, streams=1)

    def forward(images: Tensor, sizes: None = None) -> Any:
        outputs = compiled(tuple(images.shape))(images.contiguous().numpy(), share_outputs=True)
        maps = tuple(map(torch.from_numpy, outputs.values()))
        return maps[0] if gives_one_map else maps

    module.forward = forward


def _runner(setting: Setting, args: argparse.Namespace) -> Any:
    config, checkpoint = args.vit if setting.backbone == "ViT" else args.resnet
    cfg = load_config(config)
    cfg.merge_from_dict({"log_level": "ERROR", "experiment_name": uuid.uuid4().hex, **args.cfg_options})
    cfg.merge_from_dict({"test_dataloader.batch_size": 1})
    for _, node in walk(config_tree(cfg)):
        node.pop("feature_cache", None)
        for key in {"image_size", "scale"} & set(node):
            if isinstance(node[key], tuple | list):
                node[key] = tuple(round(side * setting.scale) for side in node[key])
    runner = running.ready_to_test(cfg, checkpoint, str(args.output), args.data)
    runner.model.eval()
    for module in list(runner.model.modules()):
        if isinstance(module, ViT):
            module.speed, module.engine = setting.speed, setting.engine
        is_convolutional = (
            isinstance(module, ConvBranch | ResNetFeatures) or type(module).__name__ == "ResNet"
        )
        if is_convolutional and setting.engine == "openvino":
            _run_in_openvino(module)
    return runner


@torch.no_grad()
def measure(args: argparse.Namespace) -> dict[str, dict[str, float]]:
    """Each setting's mAP, and its seconds for a sample. The settings take turns in every timed round."""
    path, timed = args.output / "scores.json", {}
    scores = read_json(path) if path.exists() else {}
    for setting in SETTINGS:
        if args.only and str(setting) not in args.only:
            continue
        name, runner = str(setting), _runner(setting, args)
        if name not in scores:
            found = runner.test()
            scores[name] = next(found[key] for key in found if key.endswith(("/mAP", "/bbox_mAP")))
            write_json(path, scores)
        timed[name] = runner.model, list(islice(runner.test_dataloader, _TIMED_SAMPLES))
    seconds: dict[str, list[float]] = {name: [] for name in timed}
    for _ in range(1 + args.repeats):  # the first round compiles
        for name, (model, batches) in timed.items():
            start = time.perf_counter()
            for batch in batches:
                model.test_step(batch)
            seconds[name].append((time.perf_counter() - start) / len(batches))
    return {name: {"mAP": scores[name], "seconds": statistics.median(seconds[name][1:])} for name in timed}


def plot(rows: dict[str, dict[str, float]], title: str) -> Figure:
    figure = Figure((7.5, 3.4), dpi=100, layout="constrained")
    axes = figure.subplots()
    for index, (name, row) in enumerate(rows.items()):
        marker = "o" if name.startswith("ViT") else "s"
        axes.plot(1000 * row["seconds"], 100 * row["mAP"], f"C{index}{marker}", markersize=9, label=name)
    axes.margins(0.1)
    axes.set(title=title, xlabel="milliseconds for the whole model", ylabel="mAP", xlim=(0, None))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--vit", "--resnet"):
        parser.add_argument(flag, nargs=2, required=True, metavar=("CONFIG", "CHECKPOINT"))
    parser.add_argument("--data", required=True)
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder for this pair of models")
    parser.add_argument("--only", nargs="+", choices=list(map(str, SETTINGS)), metavar="SETTING")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--cfg-options", nargs="+", action=DictAction, default={})
    args = parser.parse_args()
    rows = measure(args)
    plot(rows, Path(args.data).name).savefig(args.output / "accuracy.png")
    print(f"{cpu.describe()}, {torch.get_num_threads()} threads")
    for name, row in rows.items():
        print(f"{name:<36} mAP {100 * row['mAP']:5.1f} {1000 * row['seconds']:6.0f} ms")
