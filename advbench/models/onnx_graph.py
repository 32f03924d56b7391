"""Reads an ONNX graph, and edits a copy so that it gives logits and features for any batch."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from advbench.errors import InputError, first_line, some, unknown

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
_DENSE = ("Gemm", "MatMul", "LinearClassifier")


class Ports(NamedTuple):
    """The graph's input, and the tensors to read."""

    input: str
    dtype: np.dtype
    batch: int | None  # if it is fixed
    shape: tuple[int | None, ...]
    scores: str | None
    labels: str | None
    features: str | None
    unwrapped: bool  # `scores` is the input of a final softmax or sigmoid
    classes: tuple[Any, ...] | None  # the values of `labels`, in the order of `scores`

    @property
    def channels_first(self) -> bool:
        return len(self.shape) == 3 and (self.shape[0] in (1, 3) or self.shape[2] not in (1, 3))


def read_graph(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf")
    except Exception as error:  # Protobuf, the file system and ONNX's own checks each have theirs.
        raise InputError(
            f"Cannot read {path} ({first_line(error)}). Give a whole ONNX file, with any external "
            "data beside it."
        ) from None
    return model


def find_ports(graph: onnx.GraphProto, features: str | None, path: Path) -> Ports:
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [one for one in graph.input if one.name not in weights]
    if len(inputs) != 1 or inputs[0].type.tensor_type.elem_type not in _FLOATS:
        raise InputError(
            f"{path} takes {some(helper.printable_value_info(one) for one in inputs) or 'no input'}"
            ". Export it with one input of floats, or wrap it with from_function."
        )
    makers = {output: node for node in graph.node for output in node.output}
    kind = inputs[0].type.tensor_type
    batch, *shape = _sizes(inputs[0]) or [None]
    scores, labels = _outputs(graph, makers, path)
    unwrapped = False
    if scores is not None:
        columns = next((_sizes(one)[1:] for one in graph.output if one.name == scores), None)
        while scores in makers and makers[scores].op_type in ("Identity", "ZipMap"):
            scores = makers[scores].input[0]
        last = makers[scores].op_type if scores in makers else None
        unwrapped = last == "Softmax" or (last == "Sigmoid" and columns in ([], [1]))
        scores = makers[scores].input[0] if unwrapped else scores
    return Ports(
        inputs[0].name,
        helper.tensor_dtype_to_np_dtype(kind.elem_type),
        batch,
        tuple(shape),
        scores,
        labels,
        _features(graph, makers, scores, features),
        unwrapped,
        _classes(graph),
    )


def _sizes(value: onnx.ValueInfoProto) -> list[int | None]:
    return [
        one.dim_value if one.dim_value > 0 else None for one in value.type.tensor_type.shape.dim
    ]


def _outputs(graph: onnx.GraphProto, makers: Any, path: Path) -> tuple[str | None, str | None]:
    def is_scores(one: onnx.ValueInfoProto) -> bool:
        return one.type.tensor_type.elem_type in _FLOATS or one.type.HasField("sequence_type")

    scores = [one.name for one in graph.output if is_scores(one)]
    labels = [one.name for one in graph.output if not is_scores(one)]
    named = [name for name in scores if any(word in name.lower() for word in ("logit", "prob"))]
    if not scores and not labels:
        raise InputError(f"{path} has no outputs. Export a classifier.")
    return next(iter(named + scores), None), next(iter(labels), None)


def _features(graph: onnx.GraphProto, makers: Any, scores: Any, wanted: str | None) -> str | None:
    """A tensor or a node by name, or else the input of the last dense layer."""
    if wanted is not None:
        places = {node.name: node.output[0] for node in graph.node} | {
            name: name for name in makers
        }
        if wanted not in places:
            raise unknown("layer", wanted, places)
        return places[wanted]
    while scores in makers and makers[scores].input:
        node = makers[scores]
        if node.op_type in _DENSE:
            return node.input[0] if node.input[0] in makers else None
        computed = [name for name in node.input if name in makers and makers[name].input]
        if node.op_type == "Conv" or len(computed) != 1:
            return None
        scores = computed[0]
    return None


def _classes(graph: onnx.GraphProto) -> tuple[Any, ...] | None:
    """Converted scikit-learn models list their classes."""
    for node in reversed(graph.node):
        for attribute in node.attribute:
            if attribute.name.startswith("classlabels_"):
                values = helper.get_attribute_value(attribute)
                return tuple(one.decode() if isinstance(one, bytes) else one for one in values)
    return None


def with_outputs(model: onnx.ModelProto, names: list[str | None]) -> onnx.ModelProto:
    """A copy that gives these tensors, without the nodes that they do not need."""
    edited = onnx.ModelProto()
    edited.CopyFrom(model)
    graph, needed = edited.graph, {name for name in names if name}
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name)
    if any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        return edited  # A branch or a loop may read any tensor.
    for index in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[index].output):
            needed.update(graph.node[index].input)
        else:
            del graph.node[index]
    return edited


def free_batch(model: onnx.ModelProto, ports: Ports) -> None:
    """Opens up a batch size that the export fixed, in place. The caller must test the result."""
    graph = model.graph
    del graph.value_info[:]
    for value in graph.input:
        if value.name == ports.input:
            value.type.tensor_type.shape.dim[0].dim_param = "batch"
    constants = {tensor.name: tensor for tensor in graph.initializer} | {
        node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"
    }
    for index, node in enumerate(graph.node):
        stored = constants.get(node.input[1]) if node.op_type == "Reshape" else None
        if stored is not None and math.prod(stored.dims) > 1:
            shape = numpy_helper.to_array(stored).copy()
            if shape[0] == ports.batch:
                shape[0] = 0  # It keeps the size that it has.
                node.input[1] = f"any_batch_{index}"
                graph.initializer.append(numpy_helper.from_array(shape, node.input[1]))
                del node.attribute[:]
