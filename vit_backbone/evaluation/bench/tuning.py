"""The ways in which people speed up a stock model. Each takes a builder, and gives another."""

import contextlib
import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import InputError
from ...vit.speed import bfloat16

Forward = Callable[[Tensor], Tensor]
Builder = Callable[[Tensor], Forward]  # takes the images [cameras, 3, H, W], and returns a warmed-up model
ModuleBuilder = Callable[[Tensor], nn.Module]
GraphBuilder = Callable[[Tensor], Any]  # returns an OpenVINO graph


def need_float32_on_cpu(images: Tensor) -> None:
    if images.device.type != "cpu" or images.dtype != torch.float32:
        raise InputError("it is compared on the CPU, with the default --dtype.")


def in_bfloat16(build: Builder) -> Builder:
    def built(images: Tensor) -> Forward:
        if not bfloat16.is_native(images.device):
            raise InputError("this processor has no bfloat16.")
        model = build(images.bfloat16())
        return lambda x: model(x.bfloat16())

    return built


def compiled(build: Builder) -> Builder:
    def built(images: Tensor) -> Forward:
        mode = "reduce-overhead" if images.is_cuda else None
        model = torch.compile(build(images), dynamic=False, mode=mode)
        model(images)
        return model

    return built


def in_onnx_runtime(build: ModuleBuilder) -> Builder:
    def built(images: Tensor) -> Forward:
        import onnxruntime

        need_float32_on_cpu(images)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it would slow the next row
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.onnx")
            torch.onnx.export(
                build(images).eval(), (images,), path, input_names=["x"], dynamo=True, verbose=False
            )
            session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])

    return built


def converted(build: ModuleBuilder, images: Tensor) -> Any:
    """An OpenVINO graph for one image of this size."""
    from ...vit.speed.openvino.package import ov, without_telemetry

    need_float32_on_cpu(images)
    with without_telemetry():
        return ov.convert_model(build(images).eval(), example_input=images[:1], input=[1, *images.shape[1:]])


def quantised(build: ModuleBuilder, photographs: Tensor, is_transformer: bool) -> GraphBuilder:
    """NNCF's int8, calibrated on the photographs. SmoothQuant at 0.5 errs half as much as by default."""

    @functools.cache
    def graph(images: Tensor) -> Any:
        from ...vit.speed.openvino.package import without_telemetry

        floats = converted(build, images)
        with without_telemetry(), contextlib.redirect_stdout(sys.stderr):
            import nncf

            smoothing = nncf.AdvancedSmoothQuantParameters(matmul=0.5)
            return nncf.quantize(
                floats,
                nncf.Dataset([image[None].contiguous().numpy() for image in photographs]),
                subset_size=len(photographs),
                model_type=nncf.ModelType.TRANSFORMER if is_transformer else None,
                advanced_parameters=nncf.AdvancedQuantizationParameters(smooth_quant_alphas=smoothing),
            )

    return graph


def in_openvino(build: GraphBuilder, hint: str) -> Builder:
    """With a request for each camera. OpenVINO picks the precision of the floats."""

    def built(images: Tensor) -> Forward:
        from ...vit.speed.openvino.package import ov

        graph = build(images)

        @functools.cache
        def requests() -> list[Any]:  # in the first call, like ours, so that memory is counted alike
            settings = {"PERFORMANCE_HINT": hint, "INFERENCE_NUM_THREADS": torch.get_num_threads()}
            model = ov.Core().compile_model(graph, "CPU", settings)
            return [model.create_infer_request() for _ in images]

        def forward(x: Tensor) -> Tensor:
            for request, image in zip(requests(), x):
                request.start_async(image[None].contiguous().numpy(), share_inputs=True)
            for request in requests():
                request.wait()
            return torch.cat([torch.from_numpy(request.get_output_tensor().data) for request in requests()])

        return forward

    return built
