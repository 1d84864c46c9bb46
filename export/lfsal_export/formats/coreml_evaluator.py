"""An interpreter for saved Core ML packages, for platforms without Apple's runtime.

It evaluates the package's MIL (Model Intermediate Language) ops with PyTorch. That verifies the
saved graph and weights, but not the behavior or the latency of Apple's runtime.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lfsal.array_types import Probabilities, UInt8Array
from lfsal.backends import RefinerOutput, require_finite_output
from lfsal.backends.checksums import verify_checksum
from lfsal.errors import ModelError
from lfsal.metadata import METADATA_KEY, ModelInfo


class _OpInputs(SimpleNamespace):
    """The inputs of one op, as attributes with MIL's parameter names."""

    def __getattr__(self, name: str) -> Any:
        """Return None for an optional input that the op omits."""
        return None


def _apply_padding(x: Tensor, padding: Sequence[int], value: float) -> Tensor:
    """Return `x` padded. MIL orders the (before, after) pairs by axis; PyTorch reverses them."""
    reversed_pairs = np.reshape(padding, (-1, 2))[::-1]
    return F.pad(x, reversed_pairs.ravel().tolist(), value=value)


def _pad_window_input(inputs: _OpInputs, value: float) -> Tensor:
    """Return the padded input of a convolution or pooling op."""
    if inputs.pad_type not in ("custom", "valid"):
        raise ModelError(f"the Core ML evaluator does not support pad_type={inputs.pad_type!r}")
    return _apply_padding(inputs.x, inputs.pad, value)


def _evaluate_pad(inputs: _OpInputs) -> Tensor:
    if inputs.mode != "constant":
        raise ModelError(f"the Core ML evaluator does not support pad mode={inputs.mode!r}")
    return _apply_padding(inputs.x, inputs.pad, inputs.constant_val)


def _evaluate_conv(inputs: _OpInputs) -> Tensor:
    return F.conv2d(
        _pad_window_input(inputs, value=0),
        inputs.weight,
        inputs.bias,
        stride=inputs.strides,
        dilation=inputs.dilations,
        groups=inputs.groups,
    )


def _evaluate_max_pool(inputs: _OpInputs) -> Tensor:
    padded = _pad_window_input(inputs, value=-np.inf)
    return F.max_pool2d(padded, inputs.kernel_sizes, inputs.strides, ceil_mode=inputs.ceil_mode)


def _evaluate_avg_pool(inputs: _OpInputs) -> Tensor:
    def pool(x: Tensor) -> Tensor:
        return F.avg_pool2d(x, inputs.kernel_sizes, inputs.strides, ceil_mode=inputs.ceil_mode)

    means = pool(_pad_window_input(inputs, value=0))
    if inputs.exclude_padding_from_average:
        return means / pool(_apply_padding(torch.ones_like(inputs.x), inputs.pad, 0))
    return means


def _evaluate_batch_norm(inputs: _OpInputs) -> Tensor:
    return F.batch_norm(
        inputs.x, inputs.mean, inputs.variance, inputs.gamma, inputs.beta, eps=inputs.epsilon
    )


def _evaluate_layer_norm(inputs: _OpInputs) -> Tensor:
    axes = [axis % inputs.x.ndim for axis in inputs.axes]
    if axes != [inputs.x.ndim - 1]:
        raise ModelError(f"the Core ML evaluator does not support layer_norm axes={inputs.axes}")
    return F.layer_norm(inputs.x, inputs.x.shape[-1:], inputs.gamma, inputs.beta, inputs.epsilon)


def _evaluate_gelu(inputs: _OpInputs) -> Tensor:
    if inputs.mode != "EXACT":
        raise ModelError(f"the Core ML evaluator does not support gelu mode={inputs.mode!r}")
    return F.gelu(inputs.x)


def _evaluate_matmul(inputs: _OpInputs) -> Tensor:
    x = inputs.x.mT if inputs.transpose_x else inputs.x
    y = inputs.y.mT if inputs.transpose_y else inputs.y
    return x @ y


def _evaluate_squeeze(inputs: _OpInputs) -> Tensor:
    return inputs.x.squeeze() if inputs.axes is None else inputs.x.squeeze(inputs.axes)


def _evaluate_upsample(inputs: _OpInputs, mode: str) -> Tensor:
    height, width = inputs.x.shape[2:]
    output_size = (int(height * inputs.scale_factor_height), int(width * inputs.scale_factor_width))
    return F.interpolate(inputs.x, output_size, mode=mode, align_corners=inputs.align_corners)


def _evaluate_expand_dims(inputs: _OpInputs) -> Tensor:
    return torch.from_numpy(np.expand_dims(inputs.x.numpy(), tuple(inputs.axes)))


def _evaluate_concat(inputs: _OpInputs) -> Tensor:
    if not inputs.interleave:
        return torch.cat(inputs.values, inputs.axis)
    axis = inputs.axis % inputs.values[0].ndim
    return torch.stack(inputs.values, axis + 1).flatten(axis, axis + 1)


def _evaluate_split(inputs: _OpInputs) -> tuple[Tensor, ...]:
    split_sizes = inputs.split_sizes or inputs.x.shape[inputs.axis] // inputs.num_splits
    return inputs.x.split(split_sizes, inputs.axis)


def _evaluate_slice_by_index(inputs: _OpInputs) -> Tensor:
    axis_count = inputs.x.ndim
    begin_mask = inputs.begin_mask or [False] * axis_count
    end_mask = inputs.end_mask or [False] * axis_count
    squeeze_mask = inputs.squeeze_mask or [False] * axis_count
    strides = inputs.stride or [1] * axis_count
    indices: list[int | slice] = []
    for axis in range(axis_count):
        if squeeze_mask[axis]:
            indices.append(inputs.begin[axis])
        else:
            start = None if begin_mask[axis] else inputs.begin[axis]
            stop = None if end_mask[axis] else inputs.end[axis]
            indices.append(slice(start, stop, strides[axis]))
    return inputs.x[tuple(indices)]


OP_EVALUATORS: dict[str, Callable[[_OpInputs], Tensor | tuple[Tensor, ...]]] = {
    "add": lambda inputs: inputs.x + inputs.y,
    "sub": lambda inputs: inputs.x - inputs.y,
    "mul": lambda inputs: inputs.x * inputs.y,
    "real_div": lambda inputs: inputs.x / inputs.y,
    "exp": lambda inputs: inputs.x.exp(),
    "log": lambda inputs: (inputs.x + inputs.epsilon).log(),
    "cast": lambda inputs: inputs.x,  # `MilInterpreter` rounds every fp16 output.
    "identity": lambda inputs: inputs.x,
    "relu": lambda inputs: inputs.x.relu(),
    "thresholded_relu": lambda inputs: inputs.x * (inputs.x >= inputs.alpha),
    "relu6": lambda inputs: F.relu6(inputs.x),
    "clip": lambda inputs: inputs.x.clamp(inputs.alpha, inputs.beta),
    "silu": lambda inputs: F.silu(inputs.x),
    "gelu": _evaluate_gelu,
    "sigmoid": lambda inputs: inputs.x.sigmoid(),
    "sigmoid_hard": lambda inputs: (inputs.x * inputs.alpha + inputs.beta).clamp(0, 1),
    "softmax": lambda inputs: inputs.x.softmax(inputs.axis),
    "reduce_mean": lambda inputs: inputs.x.mean(inputs.axes, inputs.keep_dims),
    "reduce_sum": lambda inputs: inputs.x.sum(inputs.axes, inputs.keep_dims),
    "conv": _evaluate_conv,
    "linear": lambda inputs: F.linear(inputs.x, inputs.weight, inputs.bias),
    "matmul": _evaluate_matmul,
    "batch_norm": _evaluate_batch_norm,
    "layer_norm": _evaluate_layer_norm,
    "avg_pool": _evaluate_avg_pool,
    "max_pool": _evaluate_max_pool,
    "pad": _evaluate_pad,
    "upsample_bilinear": lambda inputs: _evaluate_upsample(inputs, "bilinear"),
    "upsample_nearest_neighbor": lambda inputs: _evaluate_upsample(inputs, "nearest"),
    "reshape": lambda inputs: inputs.x.reshape(inputs.shape),
    "expand_dims": _evaluate_expand_dims,
    "squeeze": _evaluate_squeeze,
    "pixel_shuffle": lambda inputs: F.pixel_shuffle(inputs.x, inputs.upscale_factor),
    "transpose": lambda inputs: inputs.x.permute(inputs.perm),
    "concat": _evaluate_concat,
    "split": _evaluate_split,
    "slice_by_index": _evaluate_slice_by_index,
}
"""The supported non-constant ops, by MIL op type."""


class MilInterpreter:
    """Evaluates a MIL `function` in float32, and rounds each fp16 output to fp16."""

    def __init__(self, function: Any) -> None:
        from coremltools.converters.mil.mil import types

        self._function = function
        self._fp16_type = types.fp16
        self._constants: dict[str, Any] = {}
        self._ops = []
        for op in function.operations:
            if op.op_type == "const":
                self._constants[op.outputs[0].name] = _convert_constant(op.outputs[0].val)
            elif op.op_type.startswith("constexpr_"):
                decompressed_value = op.materialized_val_inference()
                self._constants[op.outputs[0].name] = _convert_constant(decompressed_value)
            elif op.op_type in OP_EVALUATORS:
                self._ops.append(op)
            else:
                raise ModelError(
                    f"the Core ML evaluator does not support op {op.op_type!r}; "
                    "on macOS, Apple's runtime is used instead"
                )

    def evaluate(self, *inputs: Tensor) -> list[Tensor]:
        """Return the function's outputs. Inputs and outputs are in the function's order."""
        values = self._constants | dict(zip(self._function.inputs, inputs, strict=True))
        for op in self._ops:
            outputs = OP_EVALUATORS[op.op_type](_gather_op_inputs(op, values))
            if not isinstance(outputs, tuple):
                outputs = (outputs,)
            for variable, output in zip(op.outputs, outputs, strict=True):
                is_fp16 = variable.dtype == self._fp16_type
                values[variable.name] = output.half().float() if is_fp16 else output
        return [values[variable.name] for variable in self._function.outputs]


class MilInterpreterBackend:
    """The `lfsal.backends.Backend` for `.mlpackage` files outside macOS. It ignores `threads`."""

    runtime = "Core ML graph evaluator"
    native = False

    def __init__(self, path: Path, threads: int | None) -> None:
        verify_checksum(path)
        self._path = path
        self.info, main_function = read_package(path)
        self._interpreter = MilInterpreter(main_function)

    def run(self, pixels: UInt8Array) -> Probabilities:
        """Return S x S probabilities for S x S x 3 `pixels`."""
        return self._run_unbatched(pixels)[0]

    def refine(self, pixels: UInt8Array, logits: Probabilities) -> RefinerOutput:
        """Return the matte for S x S x 3 `pixels` and S/4 x S/4 `logits`."""
        return RefinerOutput(*self._run_unbatched(pixels, logits[..., None]))

    def _run_unbatched(self, *inputs: UInt8Array | Probabilities) -> list[Probabilities]:
        batches = (torch.tensor(x).permute(2, 0, 1)[None].float() for x in inputs)
        return [
            require_finite_output(x[0].permute(1, 2, 0).squeeze(2).numpy(), self._path)
            for x in self._interpreter.evaluate(*batches)
        ]


def read_package(path: Path) -> tuple[ModelInfo, Any]:
    """Return the metadata and the MIL `main` function of the `.mlpackage` at `path`."""
    with _suppress_coremltools_warnings():
        import coremltools as ct

        # coremltools has no public function that returns the MIL program of a saved package.
        from coremltools.converters.mil.frontend.milproto.load import load as load_mil_program

        package = ct.models.MLModel(str(path), skip_model_load=True)
        model_info = ModelInfo.from_json(package.user_defined_metadata.get(METADATA_KEY))
        spec = package.get_spec()
        model_input = spec.description.input[0]
        image_type = model_input.type.imageType
        if image_type.colorSpace != image_type.RGB:
            raise ModelError(f"input {model_input.name!r} is not an RGB image")
        program = load_mil_program(spec, spec.specificationVersion, package.weights_dir)
    return model_info, program.functions["main"]


@contextmanager
def _suppress_coremltools_warnings() -> Iterator[None]:
    """Hide the warnings about missing macOS libraries that coremltools logs on import."""
    logger = logging.getLogger("coremltools")
    original_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(original_level)


def _gather_op_inputs(op: Any, values: dict[str, Any]) -> _OpInputs:
    """Return the inputs of `op` from `values`, which is keyed by variable name."""
    inputs = {}
    for parameter_name, argument in op.inputs.items():
        if isinstance(argument, tuple | list):
            inputs[parameter_name] = [values[variable.name] for variable in argument]
        else:
            inputs[parameter_name] = values[argument.name]
    return _OpInputs(**inputs)


def _convert_constant(value: Any) -> Any:
    """Return a float array as a float32 tensor, and anything else as Python scalars or lists."""
    array = np.asarray(value)
    if array.dtype.kind == "f" and array.ndim > 0:
        return torch.from_numpy(array.astype(np.float32))
    return array.tolist()
