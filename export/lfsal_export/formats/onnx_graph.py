"""Basic queries and edits of an ONNX graph, shared by the passes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper


class GraphIndex:
    """A snapshot of the producers, initializers and shapes of `graph`, by tensor name."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._producers = {name: node for node in graph.node for name in node.output}
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self.shapes = {
            value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
            for value in (*graph.input, *graph.value_info, *graph.output)
        }

    def read_initializer(self, name: str) -> NDArray[Any]:
        """Return the values of the initializer `name`."""
        return numpy_helper.to_array(self.initializers[name])

    def find_producer(self, name: str, op_type: str) -> onnx.NodeProto | None:
        """Return the node that outputs the tensor `name` if it is an `op_type`, otherwise None."""
        node = self._producers.get(name)
        return node if node is not None and node.op_type == op_type else None


def get_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """Return the values of the attributes that `node` sets, by name."""
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def add_initializer(graph: onnx.GraphProto, name: str, values: ArrayLike) -> str:
    """Store `values` in `graph`, and return `name`."""
    graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    return name


type Replacement = list[onnx.NodeProto] | None
"""The nodes that replace a node, or None to keep it."""
type Rewrite = Callable[[onnx.NodeProto, onnx.GraphProto, GraphIndex], Replacement]


def replace_nodes(graph: onnx.GraphProto, rewrites: Mapping[str, Rewrite]) -> None:
    """Replace each node with the result of the entry of `rewrites` for its op type.

    A node whose outputs are no longer read is removed. A new node is named after its output,
    because the quantizer selects nodes by name.
    """
    index = GraphIndex(graph)
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        rewrite = rewrites.get(node.op_type)
        replacement = rewrite(node, graph, index) if rewrite else None
        nodes += replacement or [node]
    used_names = {output.name for output in graph.output}
    used_names |= {name for node in nodes for name in node.input}
    graph.ClearField("node")
    graph.node.extend(node for node in nodes if not used_names.isdisjoint(node.output))
    for node in graph.node:
        node.name = node.name or f"node_{node.output[0]}"
    remove_unused_tensors(graph)


def remove_unused_tensors(graph: onnx.GraphProto) -> None:
    """Remove the initializers and the shape information of tensors that no node refers to."""
    used_names = {name for node in graph.node for name in (*node.input, *node.output)}
    for tensors in (graph.initializer, graph.value_info):
        for index in reversed(range(len(tensors))):
            if tensors[index].name not in used_names:
                del tensors[index]
