"""When OpenVINO can run a ViT's blocks, and running them. Compiled graphs last as long as the weights."""

import functools
import importlib
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from ....errors import InputError
from ....internals import has_forward_hooks, weights_stamp
from ....tensors import is_capturing
from ...block import Block
from ...encoder import Encoder
from ...spec import ViTSpec
from .. import cpu, int8
from ..block import FastBlock
from ..merging import MergedImages
from ..modes import EXACT, Speed, bound_to_grid

ENGINES = ("torch", "openvino")
_SHAPES = 4  # graphs kept for a range of blocks: each holds a copy of their weights
_KNOWN_MODULES = (nn.ModuleList, FastBlock, nn.Linear, nn.LayerNorm, nn.Identity)


@dataclass
class _Compiled:
    stamp: list
    checksums: list[int]
    may_be_stale: bool = False  # the weights may have changed in a way that the stamp misses
    graphs: dict[tuple, Any] = field(default_factory=dict)


# Kept outside the model, because compiled graphs can be neither copied nor pickled.
_CACHE: WeakKeyDictionary[nn.Module, _Compiled] = WeakKeyDictionary()


def check_engine(name: object, spec: ViTSpec) -> None:
    if name not in ENGINES:
        raise InputError(f"engine must be 'torch' or 'openvino', not {name!r}.")
    if name == "openvino":
        if bound := bound_to_grid(spec):
            raise InputError(f"engine='openvino' cannot run a model with {bound}. Use engine='torch'.")
        importlib.import_module(".package", __package__)


def runs_now(vit: Encoder, *inputs: Tensor | None) -> bool:
    """OpenVINO gives no gradients, so training, tracing and compiling stay with torch."""
    if is_capturing():
        return False
    weight = vit.norm.weight
    if weight.device.type != "cpu" or weight.dtype != torch.float32:
        raise InputError(
            f"engine='openvino' needs a float32 model on the CPU, not {weight.dtype} on {weight.device}. "
            "Use engine='torch'."
        )
    if any(block.training for block in vit.blocks):
        return False
    if getattr(vit, "has_lora", False):  # as in the validation of a run that trains them
        warnings.warn("OpenVINO cannot run LoRA adapters, so torch does until they are merged.", stacklevel=2)
        return False
    if torch.is_grad_enabled() and any(
        x is not None and x.requires_grad for x in (*inputs, *vit.parameters())
    ):
        warnings.warn(
            "OpenVINO gives no gradients, so torch runs this call. Wrap it in torch.no_grad().", stacklevel=2
        )
        return False
    for name, module in vit.blocks.named_modules(prefix="blocks"):
        plain = all(type(parameter) is nn.Parameter for parameter in module.parameters(recurse=False))
        if type(module) not in _KNOWN_MODULES or "forward" in vars(module) or not plain:
            raise InputError(
                f"engine='openvino' cannot run {name}, which was replaced or wrapped. "
                "Merge any adapters into its weights, or use engine='torch'."
            )
        if has_forward_hooks(module):
            warnings.warn(f"OpenVINO does not call the hooks on {name}. Use engine='torch'.", stacklevel=2)
    return True


def recheck_weights(vit: Encoder) -> None:
    """Compare the weights' values before the next use. Compiling again would take seconds."""
    if vit in _CACHE:
        _CACHE[vit].may_be_stale = True


def _graphs_of(vit: Encoder) -> dict[tuple, Any]:
    def checksums() -> list[int]:
        return [int(weight.detach().view(torch.int32).sum()) for weight in vit.blocks.parameters()]

    stamp, known = [vit.spec, *weights_stamp(vit.blocks)], _CACHE.get(vit)
    if known is None or known.stamp != stamp or (known.may_be_stale and known.checksums != checksums()):
        known = _CACHE[vit] = _Compiled(stamp, checksums())
    known.may_be_stale = False
    return known.graphs


@functools.cache
def _core() -> Any:
    from .package import ov

    return ov.Core()


def compile_graph(graph: Any, bfloat16: bool, streams: int) -> Any:
    """It takes as many threads as torch does, and divides them among `streams` that run side by side."""
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "NUM_STREAMS": str(streams),
        "ENABLE_CPU_PINNING": False,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
    }
    return _core().compile_model(graph, "CPU", settings)


@torch.no_grad()
def run_blocks(
    vit: Encoder, speed: Speed, parts: Sequence[MergedImages], start: int, stop: int, is_rig: bool
) -> None:
    """Take each part, which is one image, through the blocks from `start` up to, but without, `stop`.

    A rig's images keep their size from call to call, so they get graphs of fixed shapes, which are quicker.
    """
    from .attention import attention_inputs
    from .graph import build_graph

    graphs, threads, requests, used = _graphs_of(vit), torch.get_num_threads(), [], set()
    bfloat16, streams = cpu.BFLOAT16 and speed != EXACT, math.gcd(len(parts), threads)
    for part in parts:
        inputs = {"tokens": part.x} | attention_inputs(part.context, part.x.shape[1])
        shapes = tuple(x.shape for x in inputs.values()) if is_rig and part.token_of_patch is None else ()
        used.add(key := (start, stop, tuple(inputs), shapes, speed.int8, bfloat16, threads, streams))
        if key not in graphs:
            blocks, in_int8 = (
                cast(list[Block], list(vit.blocks)[start:stop]),
                speed.int8 and int8.levels() > 0,
            )
            graph = build_graph(blocks, inputs, bool(shapes), in_int8, bfloat16)
            graphs[key] = compile_graph(graph, bfloat16, streams)
        requests.append((graphs[key].create_infer_request(), inputs))
    # Making a request waits for a busy stream, and leaves the others idle. So all are made first.
    for request, inputs in requests:
        request.start_async({name: x.contiguous().numpy() for name, x in inputs.items()}, share_inputs=True)
    for part in parts:
        request = requests.pop(0)[0]
        request.wait()
        part.x = torch.tensor(request.get_output_tensor().data)
    for key in used if stop - start < vit.spec.depth else ():
        graphs[key].release_memory()  # or each range of blocks would keep working memory of its own
    for key in [key for key in graphs if key[:2] == (start, stop)][:-_SHAPES]:
        del graphs[key]
