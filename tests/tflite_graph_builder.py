"""Small TFLite graphs that are built without the converter."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from lfsal.backends.tflite import create_interpreter
from lfsal_export.formats.tflite_graph import TfliteGraph

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 6, 6, 4), np.uint8)
WEIGHT = np.random.default_rng(1).normal(0, 0.02, (4, 1, 1, 4)).astype(np.float32)
BIAS = np.float32([0.1, -0.2, 0.3, -0.4])
TENSOR_TYPES = {
    "float32": schema.TensorType.FLOAT32,
    "int32": schema.TensorType.INT32,
}


class GraphBuilder:
    """Builds a flatbuffer with a float32 input, like a traced graph.

    Each `add_*` method returns the index of its output tensor. The last one is the graph output.
    """

    def __init__(self):
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()]
        )
        self.float_input = self.add_tensor(PIXELS.shape)
        self.graph.inputs = [self.float_input]

    def add_tensor(self, shape, dtype_name="float32", buffer_index=0):
        tensor = schema.TensorT(
            name=f"tensor_{len(self.graph.tensors)}".encode(),
            shape=list(shape),
            type=TENSOR_TYPES[dtype_name],
            buffer=buffer_index,
        )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add_constant(self, values):
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        return self.add_tensor(values.shape, values.dtype.name, len(self.model.buffers) - 1)

    def add_op(self, op_name, input_indices, output_shape=PIXELS.shape, options=None):
        opcode = getattr(schema.BuiltinOperator, op_name)
        self.model.operatorCodes.append(
            schema.OperatorCodeT(builtinCode=opcode, deprecatedBuiltinCode=opcode)
        )
        output_index = self.add_tensor(output_shape)
        op = schema.OperatorT(
            opcodeIndex=len(self.model.operatorCodes) - 1,
            inputs=input_indices,
            outputs=[output_index],
        )
        if options is not None:
            options_name = type(options).__name__.removesuffix("T")
            op.builtinOptionsType = getattr(schema.BuiltinOptions, options_name)
            op.builtinOptions = options
        self.graph.operators.append(op)
        self.graph.outputs = [output_index]
        return output_index

    def add_convolution(self, input_index, constant_indices=None, activation="NONE"):
        constant_indices = constant_indices or [self.add_constant(WEIGHT), self.add_constant(BIAS)]
        options = schema.Conv2DOptionsT(
            strideH=1,
            strideW=1,
            fusedActivationFunction=getattr(schema.ActivationFunctionType, activation),
        )
        return self.add_op("CONV_2D", [input_index, *constant_indices], options=options)

    def add_depthwise_convolution(self, input_index):
        options = schema.DepthwiseConv2DOptionsT(strideH=1, strideW=1, depthMultiplier=1)
        constant_indices = [self.add_constant(WEIGHT[:1]), self.add_constant(BIAS)]
        return self.add_op("DEPTHWISE_CONV_2D", [input_index, *constant_indices], options=options)

    def add_multiplication(self, first_index, second_index, activation="NONE"):
        options = schema.MulOptionsT(getattr(schema.ActivationFunctionType, activation))
        return self.add_op("MUL", [first_index, second_index], options=options)

    def add_mean(self, input_index, axes):
        shape = [1 if axis in axes else length for axis, length in enumerate(PIXELS.shape)]
        input_indices = [input_index, self.add_constant(np.int32(axes))]
        return self.add_op("MEAN", input_indices, shape, schema.ReducerOptionsT(keepDims=True))

    def to_bytes(self):
        self.model.signatureDefs = [
            schema.SignatureDefT(
                signatureKey=b"serving_default",
                inputs=[schema.TensorMapT(name=b"image", tensorIndex=self.graph.inputs[0])],
                outputs=[schema.TensorMapT(name=b"output_0", tensorIndex=self.graph.outputs[0])],
            )
        ]
        return bytes(flatbuffer_utils.convert_object_to_bytearray(self.model))


def apply_pass(flatbuffer, graph_pass, *arguments):
    graph = TfliteGraph(flatbuffer)
    graph_pass(graph, *arguments)
    return graph.to_bytes()


def run_graph(flatbuffer):
    """Return the graph's outputs for `PIXELS`."""
    interpreter = create_interpreter(flatbuffer)
    model_input = interpreter.get_input_details()[0]
    interpreter.set_tensor(model_input["index"], PIXELS.astype(model_input["dtype"]))
    interpreter.invoke()
    return [interpreter.get_tensor(output["index"]) for output in interpreter.get_output_details()]


def list_op_names(flatbuffer):
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(flatbuffer))
    return [
        flatbuffer_utils.opcode_to_name(model, op.opcodeIndex)
        for op in model.subgraphs[0].operators
    ]


def compute_convolution(x, weight=WEIGHT, bias=BIAS):
    return x.astype(np.float32) @ weight[:, 0, 0].T + bias
