"""What TensorRT's operator list rules out in an ONNX graph. TensorRT itself is never run.

The facts are those of TensorRT 10.15, from docs/operators.md in the onnx/onnx-tensorrt repository.
"""

from collections.abc import Iterator
from typing import Any

RELEASE = "TensorRT 10.15"
_SUPPORTED = set(
    """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh Attention AveragePool BatchNormalization Cast
    CastLike Ceil Celu Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DeformConv
    DepthToSpace Div Einsum Elu Equal Erf Exp Expand Flatten Floor Gather GatherElements GatherND Gelu Gemm
    GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HardSigmoid
    HardSwish Identity InstanceNormalization IsInf IsNaN LayerNormalization LeakyRelu Less LessOrEqual Log
    LogSoftmax LpNormalization MatMul Max MaxPool Mean Min Mish Mod Mul Neg NonMaxSuppression NonZero Not Or
    Pad Pow PRelu Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean
    ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize RMSNormalization RoiAlign Round
    ScatterElements ScatterND Selu Shape Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign
    SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh Tile TopK Transpose Trilu Unsqueeze Where Xor
    """.split()  # noqa: SIM905
)
_ALLOWED_VALUES: dict[str, dict[str, tuple]] = {
    "Resize": {
        "antialias": (0,),
        "mode": (b"nearest", b"linear"),
        "keep_aspect_ratio_policy": (b"stretch",),
        "coordinate_transformation_mode": (
            b"half_pixel",
            b"pytorch_half_pixel",
            b"asymmetric",
            b"align_corners",
        ),
    },
    "ScatterND": {"reduction": (b"none",)},
    "TopK": {"sorted": (1,)},
    "MaxPool": {"dilations": ([1, 1], [1, 1, 1])},
    "AveragePool": {"dilations": ([1, 1], [1, 1, 1])},
}
_MOST_TOP_K = 3839


def obstacles(model: Any) -> list[str]:
    """For an `onnx.ModelProto`, each kind of node that the list does not allow."""
    import onnx

    graph = model.graph
    values = {info.name: info.type.tensor_type for info in (*graph.input, *graph.output, *graph.value_info)}
    constants = {tensor.name: tensor for tensor in graph.initializer}

    def of_node(node: Any) -> Iterator[str]:
        if node.domain or node.op_type not in _SUPPORTED:
            yield "is not supported"
        for attribute in node.attribute:
            allowed = _ALLOWED_VALUES.get(node.op_type, {}).get(attribute.name)
            if allowed and (value := onnx.helper.get_attribute_value(attribute)) not in allowed:
                yield f"with {attribute.name}={value!r}"
        known = [values[name] for name in (*node.input[:1], *node.output) if name in values]
        if node.op_type == "GridSample" and any(len(value.shape.dim) > 4 for value in known):
            yield "in more than 4 dimensions"
        if node.op_type != "Cast" and any(value.elem_type == onnx.TensorProto.UINT8 for value in known):
            yield "on uint8"
        if node.op_type in ("MaxPool", "LayerNormalization") and any(node.output[1:]):
            yield "with a second output"
        if (node.op_type.startswith("Reduce") or node.op_type in ("Squeeze", "Unsqueeze", "CumSum")) and any(
            name and name not in constants for name in node.input[1:]
        ):
            yield "with axes that are not constant"
        if node.op_type == "TopK" and node.input[1] in constants:  # noqa: SIM102
            if onnx.numpy_helper.to_array(constants[node.input[1]]).max() > _MOST_TOP_K:
                yield f"with K over {_MOST_TOP_K}"

    return sorted({f"{node.op_type} {fault}" for node in graph.node for fault in of_node(node)})
