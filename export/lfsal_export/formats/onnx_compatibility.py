"""A static check of how ONNX Runtime's mobile execution providers would partition a file.

It gives the same counts as `python -m onnxruntime.tools.check_onnx_model_mobile_usability`, which
compares op types and tensor ranks with each provider's list. It ignores attributes and data types,
so a provider can still reject a node that passes.
"""

import tempfile
from pathlib import Path

import onnx
from onnxruntime.tools.mobile_helpers import usability_checker
from onnxruntime.tools.onnx_model_utils import optimize_model

from lfsal_export.compatibility import AcceleratorSupport


def check_onnx_compatibility(path: Path) -> list[AcceleratorSupport]:
    """Return the support of Core ML (ML Program) and of NNAPI for the `.onnx` file at `path`."""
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
        "NNAPI": usability_checker.check_nnapi_partitions(model, True),
    }
    return [
        AcceleratorSupport(
            provider,
            partitioning.num_partitions,
            _list_unsupported_ops(model.graph, partitioning.supported_groups),
        )
        for provider, partitioning in partitionings.items()
    ]


def _list_unsupported_ops(
    graph: onnx.GraphProto, partitions: list[list[onnx.NodeProto]]
) -> tuple[str, ...]:
    supported_names = {node.output[0] for partition in partitions for node in partition}
    op_types = {node.op_type for node in graph.node if node.output[0] not in supported_names}
    return tuple(sorted(op_types))
