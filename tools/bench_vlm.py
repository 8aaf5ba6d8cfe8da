"""Plot the AUC of yes-or-no questions against the time for a frame, for each way to spend fewer tokens.

`score` asks about each camera's image of labelled frames, and keeps the answers in the output folder.
`time` times every way beside transformers on one frame, and plots that against the answers that are kept.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from matplotlib.figure import Figure
from tqdm import tqdm

from vit_backbone import CameraVLM, Frame, load_frame, open_frames
from vit_backbone.cli import options
from vit_backbone.evaluation.routes import auc
from vit_backbone.files import read_json, write_json
from vit_backbone.geometry.visibility import in_view
from vit_backbone.models.vlm.model import DEFAULT_VLM
from vit_backbone.vit.speed import bfloat16, cpu

QUESTIONS = {  # and the labels that make the answer yes
    "a person": ("pedestrian", "cyclist", "person_sitting"),
    "a truck or a bus": ("truck", "bus"),
    "a bicycle or a motorcycle": ("bicycle", "motorcycle", "cyclist"),
    "a car": ("car", "van"),
}
WAYS: dict[str, dict[str, Any]] = {  # the arguments of CameraVLM.from_pretrained
    "exact": {"speed": "exact"},
    "fast": {"speed": "fast"},
    "rough": {"speed": "rough"},
    "merged to a quarter": {"speed": 0.25},
    "fast, inside 256x448": {"speed": "fast", "image_size": (256, 448)},
}
_TEXTS = [f"Is there {thing} in this image?" for thing in QUESTIONS]
_OPTIONS = ["Yes", "No"]
_REACH = 30.0  # metres
_FEWEST = 8  # images with each answer, for a question to count
_TOLERANCE = 0.03


def truth_of(frame: Frame) -> list[bool | None]:
    """For one camera. None where all such boxes in view are far away or have no lidar point."""
    boxes = frame.annotations
    seen = in_view(frame.rig, boxes.values)
    clear = (np.linalg.norm(boxes.values[:, :2], axis=1) < _REACH) & (boxes.points != 0)
    found = [seen & np.isin(boxes.labels, labels) for labels in QUESTIONS.values()]
    return [True if (own & clear).any() else None if own.any() else False for own in found]


def score(args: argparse.Namespace) -> None:
    path = args.output / "answers.json"
    kept = read_json(path) if path.exists() else {}
    records = open_frames(args.path, split=args.split, box_layout=args.box_layout)[slice(*args.frames)]
    for way in args.only:
        answers = kept.setdefault(args.weights, {}).setdefault(way, {})
        if missing := [record for record in records if record.token not in answers]:
            vlm = CameraVLM.from_pretrained(args.weights, **WAYS[way])
        for record in tqdm(missing, way):
            frame = record.load()
            cameras = [frame.select([name]) for name in frame.rig.names]
            asked = [camera for camera in cameras for _ in _TEXTS]
            yes = vlm.choose(asked, _TEXTS * len(cameras), _OPTIONS)[:, 0].view(len(cameras), -1)
            answers[record.token] = [[truth_of(camera), row] for camera, row in zip(cameras, yes.tolist())]
            write_json(path, kept, indent=None)
    report(args, {})


def aucs(answers: dict[str, dict[str, list]]) -> dict[str, dict[str, float]]:
    """Each way's AUC for each question, over the frames that every way has answered."""
    shared = sorted(set.intersection(*map(set, answers.values()))) if answers else []
    result: dict[str, dict[str, float]] = {}
    for way, own in answers.items() if shared else ():
        truth, yes = np.array([image for token in shared for image in own[token]], float).transpose(1, 2, 0)
        for thing, true, said in zip(QUESTIONS, truth, yes):
            counts, known = (int((true == 1).sum()), int((true == 0).sum())), ~np.isnan(true)
            if min(counts) >= _FEWEST:
                result.setdefault(way, {})[f"{thing} {counts}"] = auc(said[known], true[known] == 1)
    return result


def stock(weights: str, dtype: torch.dtype) -> Callable[[Frame], Any]:
    """transformers with one tile for each camera, without its usual enlarging of each image first."""
    model = transformers.AutoModelForImageTextToText.from_pretrained(weights, dtype=dtype)
    tile = {"longest_edge": model.config.vision_config.image_size}
    processor = transformers.AutoProcessor.from_pretrained(weights, do_image_splitting=False, size=tile)

    def ask(frame: Frame) -> Any:
        content = [{"type": "image"}] * len(frame.images) + [{"type": "text", "text": _TEXTS[0]}]
        text = processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        inputs = processor(text=text, images=[list(frame.images)], return_tensors="pt").to(dtype)
        return model(**inputs, logits_to_keep=1, use_cache=False).logits

    return ask


def _ask(vlm: CameraVLM, frame: Frame) -> Any:
    return vlm.choose([frame], _TEXTS[0], _OPTIONS)


@torch.no_grad()
def measure(args: argparse.Namespace) -> None:
    """From a frame's decoded images to one answer. The contenders take turns, and the best round counts."""
    frame = load_frame(args.path, split=args.split, box_layout=args.box_layout)
    calls = {"transformers, float32": stock(args.weights, torch.float32)}
    if bfloat16.is_native(torch.device("cpu")):
        calls["transformers, bfloat16"] = stock(args.weights, torch.bfloat16)
    calls |= {way: partial(_ask, CameraVLM.from_pretrained(args.weights, **WAYS[way])) for way in args.only}
    clock, seconds = time.process_time if args.cpu_time else time.perf_counter, dict[str, float]()
    for call in calls.values():
        call(frame.select([0]))
    for _ in range(args.repeats):
        for name, call in calls.items():
            start = clock()
            call(frame)
            seconds[name] = min(clock() - start, seconds.get(name, np.inf))
    print(f"{cpu.describe()}, {torch.get_num_threads()} threads, {len(frame.images)} cameras")
    report(args, seconds)


def report(args: argparse.Namespace, seconds: dict[str, float]) -> None:
    path = args.output / "answers.json"
    scores = aucs(read_json(path).get(args.weights, {}) if path.exists() else {})
    means = {way: float(np.mean(list(own.values()))) for way, own in scores.items()}
    stocks = {name: value for name, value in seconds.items() if name not in WAYS}
    print("Questions, with their counts of yes and no:", "; ".join(next(iter(scores.values()), ["none"])))
    for name in seconds | scores:
        line = f"{name:<28}"
        if name in seconds:
            line += f"{seconds[name]:6.2f} s" + "".join(f"{x / seconds[name]:6.1f}x" for x in stocks.values())
        if name in scores:
            line += f"  AUC {means[name]:.3f}:" + "".join(f" {x:.2f}" for x in scores[name].values())
        print(line)
    if seconds:
        args.output.mkdir(parents=True, exist_ok=True)
        plot(means, seconds, stocks).savefig(args.output / "vlm.png")


def plot(means: dict[str, float], seconds: dict[str, float], stocks: dict[str, float]) -> Figure:
    figure = Figure((8, 3.4), dpi=100, layout="constrained")
    axes = figure.subplots()
    for way, marker in zip([way for way in seconds if way in means], "sD*o^vPX"):
        axes.plot(seconds[way], means[way], marker, markersize=10, label=way)
    for (name, value), style in zip(stocks.items(), ("-", "--")):
        axes.axvline(value, color="grey", linestyle=style, label=name)
    if "exact" in means:
        axes.axhline(
            means["exact"] - _TOLERANCE, color="grey", linestyle=":", label=f"exact less {_TOLERANCE}"
        )
    axes.margins(0.1)
    axes.set(xlabel="seconds from a frame's images to an answer", ylabel="mean AUC", xlim=(0, None))
    figure.legend(loc="outside right center")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=("score", "time"))
    parser.add_argument("path", help=options.FRAME_HELP)
    parser.add_argument("--split")
    parser.add_argument("--box-layout")
    parser.add_argument("--frames", type=int, nargs=3, default=[None], metavar=("START", "STOP", "STEP"))
    parser.add_argument("--weights", default=DEFAULT_VLM)
    parser.add_argument("--only", nargs="+", choices=list(WAYS), default=list(WAYS), metavar="WAY")
    parser.add_argument("--repeats", type=options.positive, default=2)
    parser.add_argument("--cpu-time", action="store_true", help="count the process's time, on a busy machine")
    parser.add_argument("-o", "--output", type=Path, default=Path("work_dirs/bench_vlm"))
    args = parser.parse_args()
    (score if args.job == "score" else measure)(args)
