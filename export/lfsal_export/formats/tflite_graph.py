"""Read and write access to the ops and tensors of a TFLite flatbuffer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.schema_py_generated import ActivationFunctionType, BuiltinOperator, TensorType
from ai_edge_litert.tools import flatbuffer_utils
from numpy.typing import ArrayLike, NDArray

CONVOLUTION_OPCODES = (BuiltinOperator.CONV_2D, BuiltinOperator.DEPTHWISE_CONV_2D)


class TfliteGraph:
    """A mutable copy of the first subgraph of the TFLite model in `flatbuffer`.

    Ops and tensors are objects of LiteRT's generated schema. An op refers to tensors by index,
    and index -1 marks an omitted optional input. `ops` is in execution order; modify it in place.
    """

    def __init__(self, flatbuffer: bytes) -> None:
        self.model = flatbuffer_utils.read_model_from_bytearray(bytearray(flatbuffer))
        self._subgraph = self.model.subgraphs[0]
        self.ops: list[Any] = self._subgraph.operators
        self.tensors: list[Any] = self._subgraph.tensors

    def to_bytes(self) -> bytes:
        """Return the model as a serialized flatbuffer, without constants that no op reads."""
        read_buffer_indices = {
            self.tensors[index].buffer for op in self.ops for index in op.inputs if index >= 0
        }
        for tensor in self.tensors:
            if tensor.buffer not in read_buffer_indices:
                self.model.buffers[tensor.buffer].data = None
        for buffer in self.model.buffers:
            if buffer.data is not None:
                # The schema copies an array at once, but any other sequence byte by byte.
                buffer.data = np.frombuffer(buffer.data, np.uint8)
        return bytes(flatbuffer_utils.convert_object_to_bytearray(self.model))

    @property
    def input_indices(self) -> list[int]:
        """The indices of the graph's input tensors."""
        return [int(index) for index in self._subgraph.inputs]

    @property
    def output_indices(self) -> list[int]:
        """The indices of the graph's output tensors."""
        return [int(index) for index in self._subgraph.outputs]

    @property
    def input_index(self) -> int:
        """The index of the graph's first input tensor, the image."""
        return self.input_indices[0]

    def set_outputs(self, tensor_indices: Sequence[int]) -> None:
        """Make `tensor_indices` the graph's outputs."""
        self._subgraph.outputs = list(tensor_indices)

    def get_opcode(self, op: Any) -> int:
        """Return the `BuiltinOperator` value of `op`."""
        return self.model.operatorCodes[op.opcodeIndex].builtinCode

    def get_op_name(self, op: Any) -> str:
        """Return the name of the type of `op`, such as `CONV_2D`."""
        return flatbuffer_utils.opcode_to_name(self.model, op.opcodeIndex)

    def get_tensor_name(self, tensor_index: int) -> str:
        """Return the name of a tensor."""
        return self.tensors[tensor_index].name.decode()

    def get_shape(self, tensor_index: int) -> list[int]:
        """Return the shape of a tensor, which is empty for a scalar."""
        shape = self.tensors[tensor_index].shape
        return [] if shape is None else [int(length) for length in shape]

    def get_type_name(self, tensor_index: int) -> str:
        """Return the element type of a tensor, such as `float32`."""
        return flatbuffer_utils.type_to_name(self.tensors[tensor_index].type).lower()

    def is_constant(self, tensor_index: int) -> bool:
        """Return whether a tensor has stored data."""
        return tensor_index >= 0 and self._get_data(tensor_index) is not None

    def read_constant(self, tensor_index: int) -> NDArray[Any]:
        """Return the stored data of a tensor, in its shape and type."""
        values = np.frombuffer(self._get_data(tensor_index), self.get_type_name(tensor_index))
        return values.reshape(self.get_shape(tensor_index))

    def list_consumers(self, tensor_index: int) -> list[Any]:
        """Return the ops that read a tensor."""
        return [op for op in self.ops if tensor_index in op.inputs]

    def redirect_consumers(self, old_index: int, new_index: int) -> None:
        """Make every op that reads tensor `old_index` read tensor `new_index`."""
        for op in self.list_consumers(old_index):
            op.inputs = [new_index if index == old_index else index for index in op.inputs]

    def replace_op(self, op: Any, new_ops: Sequence[Any]) -> None:
        """Replace `op` with `new_ops`, which may be empty."""
        op_index = next(index for index, candidate in enumerate(self.ops) if candidate is op)
        self.ops[op_index : op_index + 1] = new_ops

    def add_tensor(self, shape: Sequence[int], type_name: str = "float32") -> int:
        """Return the index of a newly appended tensor without data."""
        tensor_index = len(self.tensors)
        self.tensors.append(
            schema.TensorT(
                name=f"t{tensor_index}".encode(),
                shape=list(shape),
                type=getattr(TensorType, type_name.upper()),
            )
        )
        return tensor_index

    def add_constant(self, values: NDArray[Any]) -> int:
        """Return the index of a newly appended tensor that stores `values`."""
        tensor_index = self.add_tensor(values.shape, values.dtype.name)
        self.tensors[tensor_index].buffer = self.add_buffer(values.tobytes())
        return tensor_index

    def scale_constant_input(self, op: Any, input_index: int, factors: ArrayLike) -> None:
        """Multiply a float32 constant input of `op` by `factors`, without affecting other ops."""
        values = self.read_constant(op.inputs[input_index]) * np.asarray(factors, np.float32)
        op.inputs = list(op.inputs)
        op.inputs[input_index] = self.add_constant(values)

    def add_buffer(self, content: bytes) -> int:
        """Return the index of a newly appended buffer that stores `content`."""
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
        return len(self.model.buffers) - 1

    def create_op(
        self, opcode: int, input_indices: Sequence[int], output_index: int, options: Any = None
    ) -> Any:
        """Return an op that is not yet in `ops`. `options` is an object such as `AddOptionsT`."""
        op = schema.OperatorT(
            opcodeIndex=self._register_opcode(opcode),
            inputs=list(input_indices),
            outputs=[output_index],
        )
        if options is not None:
            options_name = type(options).__name__.removesuffix("T")
            op.builtinOptionsType = getattr(schema.BuiltinOptions, options_name)
            op.builtinOptions = options
        return op

    def _get_data(self, tensor_index: int) -> Any:
        return self.model.buffers[self.tensors[tensor_index].buffer].data

    def _register_opcode(self, opcode: int) -> int:
        """Return the index of `opcode` in the model's opcode table, appending it if necessary."""
        for index, entry in enumerate(self.model.operatorCodes):
            if entry.builtinCode == opcode:
                return index
        self.model.operatorCodes.append(
            schema.OperatorCodeT(builtinCode=opcode, deprecatedBuiltinCode=opcode)
        )
        return len(self.model.operatorCodes) - 1


def get_fused_activation(op: Any) -> int:
    """Return the `ActivationFunctionType` that `op` applies to its output."""
    return getattr(op.builtinOptions, "fusedActivationFunction", ActivationFunctionType.NONE)
