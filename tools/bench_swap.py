"""Time a detector and its swap on the CPU, in inference and for a training step, and measure their memory.

Both run in eager torch and float32, and take turns on the same image. A model's memory is the most that its
tensors hold at once, with its weights and, in training, its gradients and the optimiser's state.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from mmengine.logging import MMLogger
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, init_default_scope
from mmengine.structures import InstanceData

from vit_backbone.engine.configs import load_config
from vit_backbone.engine.cpu_training import fuse_adam
from vit_backbone.engine.swap import swap
from vit_backbone.vit.speed import cpu

JOBS = ("inference", "training step")


def _fixed_output(layer: torch.nn.Module, inputs: Any, output: torch.Tensor) -> torch.Tensor:
    noise = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return 0 * output + 0.1 * noise  # the gradient still goes through the layer


class Detector:
    """With untrained heads and a rate of zero.

    An RPN always proposes the same boxes, since their sizes decide the time and the memory of the RoI head.
    """

    def __init__(self, config: str) -> None:
        cfg = load_config(config)
        init_default_scope("mmdet")
        self.model = MODELS.build(cfg.model)
        for name, layer in self.model.named_modules():
            if name.endswith((".rpn_cls", ".rpn_reg")):
                layer.register_forward_hook(_fixed_output)
        self.wrapper = build_optim_wrapper(self.model, cfg.optim_wrapper)
        for group in self.wrapper.optimizer.param_groups:
            group["lr"] = 0.0
        fuse_adam(self.wrapper.optimizer)  # as `train` does
        self.job("training step", (256, 256))()  # makes the optimiser's state, which would count twice

    def job(self, name: str, size: tuple[int, int]) -> Callable[[], Any]:
        from mmdet.structures import DetDataSample

        image = torch.randint(256, (3, *size), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
        sample = DetDataSample(metainfo={"img_shape": size, "ori_shape": size, "scale_factor": (1.0, 1.0)})
        boxes = torch.tensor([[10.0, 20, 200, 180], [120, 60, 160, 130]])
        sample.gt_instances = InstanceData(bboxes=boxes, labels=torch.tensor([0, 1]))

        def run() -> Any:
            torch.manual_seed(0)  # for the samplers
            batch = {"inputs": [image], "data_samples": [sample.clone()]}
            self.model.train(learns := name == "training step")
            with torch.set_grad_enabled(learns):
                return self.model.train_step(batch, self.wrapper) if learns else self.model.test_step(batch)

        return run

    def peak_bytes(self, name: str, size: tuple[int, int]) -> int:
        with torch.profiler.profile(profile_memory=True) as profile:
            self.job(name, size)()
        events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
        peak = max(itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]"))
        held = list(self.model.state_dict().values())
        if name == "training step":
            held += [x for state in self.wrapper.optimizer.state.values() for x in state.values()]
        return peak + sum(x.nbytes for x in held if torch.is_tensor(x))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?", default="coco/faster-rcnn_r50.py")
    parser.add_argument("--sizes", nargs="+", default=["640x640", "800x1333"], metavar="HxW")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with one thread")
    args = parser.parse_args()
    clock = time.process_time if args.cpu_time else time.perf_counter
    MMLogger.get_instance("bench_swap", log_level="ERROR")
    with tempfile.TemporaryDirectory() as folder:
        swap(args.config, swapped := Path(folder, "vit.py"))
        detectors = [Detector(args.config), Detector(str(swapped))]
    print(f"{cpu.describe()}, {torch.get_num_threads()} threads\n")
    print(
        "| size | job | original, s | swap, s | ratio | original, MB | swap, MB | ratio |\n"
        + "|---" * 8
        + "|"
    )
    for text, name in itertools.product(args.sizes, JOBS):
        height, width = map(int, text.split("x"))
        memory = [detector.peak_bytes(name, (height, width)) / 1e6 for detector in detectors]  # and warms up
        times: list[list[float]] = [[], []]
        for _, (detector, own) in itertools.product(range(args.repeats), zip(detectors, times)):
            run, start = detector.job(name, (height, width)), clock()
            run()
            own.append(clock() - start)
        old, new = map(statistics.median, times)
        print(
            f"| {text} | {name} | {old:.2f} | {new:.2f} | {new / old:.2f} "
            f"| {memory[0]:.0f} | {memory[1]:.0f} | {memory[1] / memory[0]:.2f} |"
        )


if __name__ == "__main__":
    main()
