"""int8 for the linear layers of an ONNX graph, without calibration data.

Each output channel and each token has a scale of its own. A few channels are far larger than the
rest and would set that scale, so a rotation first spreads them over their neighbours. The weights
are rotated alike, which leaves the product as it was.
"""

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper
from scipy.linalg import hadamard

from terdnet_ros.runtime.linears import WEIGHT_LIMIT, ZERO_POINT

_NARROWEST = 128  # Other products with a constant are not layers, or too small to gain.
_BLOCK = 32  # Channels that are rotated together.
_ROTATION = (hadamard(_BLOCK) / np.sqrt(_BLOCK)).astype(np.float32)
_CONSTANTS = {
    "int8/rotation": _ROTATION,
    "int8/blocks": np.array([-1, _BLOCK]),
    "int8/channels": np.array([-1]),
    "int8/one": np.float32(1),
    "int8/step": np.float32(1 / (ZERO_POINT - 1)),
    "int8/least": np.float32(1e-12),
    "int8/zero": np.uint8(ZERO_POINT),
}


def quantise(graph: GraphProto) -> None:
    layers = {tensor.name: tensor for tensor in graph.initializer if _is_layer(tensor)}
    for node in graph.node:  # A weight that serves anything else has to stay as it is.
        for name in node.input[:1] if node.op_type == "MatMul" else node.input:
            layers.pop(name, None)
    graph.initializer.extend([_rounded(weight) for weight in layers.values()])
    graph.initializer.extend(numpy_helper.from_array(np.array(v), n) for n, v in _CONSTANTS.items())
    nodes: list[NodeProto] = []
    for node in graph.node:
        nodes += [node] if layers.keys().isdisjoint(node.input) else _integer_product(node)
    del graph.node[:], graph.value_info[:]  # The latter calls the weights float.
    graph.node.extend(nodes)


def _is_layer(weight: TensorProto) -> bool:
    sides = weight.dims
    return len(sides) == 2 and min(sides) >= _NARROWEST and sides[0] % _BLOCK == 0


def _rounded(weight: TensorProto) -> TensorProto:
    """Turns the weight to integers, and gives their scales."""
    blocks = numpy_helper.to_array(weight).reshape(-1, _BLOCK, weight.dims[1])
    values = (_ROTATION.T @ blocks).reshape(weight.dims)
    scales = np.abs(values).max(axis=0).clip(1e-12) / WEIGHT_LIMIT
    weight.CopyFrom(numpy_helper.from_array(np.rint(values / scales).astype("i1"), weight.name))
    return numpy_helper.from_array(scales, f"{weight.name}/scales")


def _integer_product(product: NodeProto) -> list[NodeProto]:
    x, weight = product.input
    nodes: list[NodeProto] = []

    def add(operation: str, *inputs: str, **attributes: int) -> str:
        output = f"{product.output[0]}/{len(nodes)}"
        nodes.append(helper.make_node(operation, inputs, [output], **attributes))  # type: ignore[arg-type]
        return output

    rotated = add("MatMul", add("Reshape", x, "int8/blocks"), "int8/rotation")
    x = add("Reshape", rotated, add("Shape", x))
    peaks = add("ReduceMax", add("Abs", x), "int8/channels")
    scales = add("Add", add("Mul", peaks, "int8/step"), "int8/least")
    integers = add("QuantizeLinear", add("Div", x, scales), "int8/one", "int8/zero")
    # The runtime fuses these three into one integer kernel.
    left = add("DequantizeLinear", integers, "int8/one", "int8/zero")
    right = add("DequantizeLinear", weight, f"{weight}/scales", axis=1)
    add("Mul", add("MatMul", left, right), scales)
    nodes[-1].output[0] = product.output[0]
    return nodes
