"""A static check of how ONNX Runtime's mobile execution providers would partition a file.

It gives the same counts as `python -m onnxruntime.tools.check_onnx_model_mobile_usability`, which
compares op types and tensor ranks with each provider's list. It ignores attributes and data types,
so a provider can still reject a node that passes.
"""

import tempfile
from pathlib import Path
from typing import NamedTuple

import onnx
from onnxruntime.tools.mobile_helpers import usability_checker
from onnxruntime.tools.onnx_model_utils import optimize_model


class ProviderSupport(NamedTuple):
    """The part of a graph that one execution provider supports.

    Attributes:
        provider: The provider's display name.
        partition_count: The number of subgraphs that it would run. Data returns to the CPU between
            two of them, so more than one or two are usually slower than the CPU alone.
        supported_node_count: The number of nodes in those subgraphs.
        node_count: The number of nodes after ONNX Runtime's basic optimizations.
        unsupported_ops: The sorted op types of the other nodes.
    """

    provider: str
    partition_count: int
    supported_node_count: int
    node_count: int
    unsupported_ops: tuple[str, ...]

    @property
    def is_fully_supported(self) -> bool:
        """Whether the provider takes every node, in one partition."""
        return self.partition_count == 1 and self.supported_node_count == self.node_count


def check_onnx_compatibility(path: Path) -> list[ProviderSupport]:
    """Estimate the partitions of the `.onnx` file at `path`.

    Returns:
        The results for Core ML (ML Program), Core ML NeuralNetwork and NNAPI, in that order.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        # Providers see the graph after constant folding, which removes the fp16 weights' casts.
        optimized_path = Path(temporary_directory, "optimized.onnx")
        optimize_model(path, optimized_path, use_external_initializers=True)
        model = onnx.load(optimized_path, load_external_data=False)
    model = onnx.shape_inference.infer_shapes(model)
    partitionings = {
        "Core ML": usability_checker.check_coreml_partitions(
            model, True, "coreml_supported_mlprogram_ops.md"
        ),
        "Core ML NeuralNetwork": usability_checker.check_coreml_partitions(
            model, True, "coreml_supported_neuralnetwork_ops.md"
        ),
        "NNAPI": usability_checker.check_nnapi_partitions(model, True),
    }
    return [
        ProviderSupport(
            provider=provider,
            partition_count=partitioning.num_partitions,
            supported_node_count=partitioning.num_supported_nodes,
            node_count=partitioning.num_nodes,
            unsupported_ops=_list_unsupported_ops(model.graph, partitioning.supported_groups),
        )
        for provider, partitioning in partitionings.items()
    ]


def _list_unsupported_ops(
    graph: onnx.GraphProto, partitions: list[list[onnx.NodeProto]]
) -> tuple[str, ...]:
    supported_names = {node.output[0] for partition in partitions for node in partition}
    op_types = {node.op_type for node in graph.node if node.output[0] not in supported_names}
    return tuple(sorted(op_types))
