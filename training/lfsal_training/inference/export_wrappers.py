"""The graphs that are exported: modules with the inputs and outputs of the model files."""

import dataclasses
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lfsal.array_types import Probabilities, UInt8Array
from lfsal.backends import RefinerOutput
from lfsal.errors import ModelError
from lfsal.metadata import (
    INPUT_NAME,
    LOGITS_INPUT_NAME,
    OUTPUT_NAME,
    REFINER_FORMAT_VERSION,
    ModelInfo,
)
from lfsal_training.models.base import SaliencyModel
from lfsal_training.models.layers import resize_like
from lfsal_training.models.refiner import LOGIT_STRIDE, Refiner


class SaliencyGraph(nn.Module):
    """Maps 1 x 3 x S x S float pixels to 1 x 1 x S x S probabilities."""

    output_names: tuple[str, ...] = (OUTPUT_NAME,)

    def __init__(self, model: SaliencyModel) -> None:
        super().__init__()
        self.model = model

    def create_example_inputs(self, size: int) -> dict[str, Tensor]:
        """Return the arguments of `forward` for an S of `size`, by input name."""
        return {INPUT_NAME: torch.zeros(1, 3, size, size)}

    def describe_interface(self, model_info: ModelInfo) -> ModelInfo:
        """Return a checkpoint's metadata with this graph's `kind` and `format_version`."""
        return model_info

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """Return one tensor for each of `output_names`."""
        return (resize_like(self.model(image).logits, image).sigmoid(),)


class RefinerGraph(SaliencyGraph):
    """Maps pixels and coarse logits to the fields of `RefinerOutput`."""

    output_names = RefinerOutput._fields

    def create_example_inputs(self, size: int) -> dict[str, Tensor]:
        """Return the arguments of `forward` for an S of `size`, by input name."""
        logits = torch.zeros(1, 1, size // LOGIT_STRIDE, size // LOGIT_STRIDE)
        return super().create_example_inputs(size) | {LOGITS_INPUT_NAME: logits}

    def describe_interface(self, model_info: ModelInfo) -> ModelInfo:
        """Return a checkpoint's metadata with this graph's `kind` and `format_version`."""
        return dataclasses.replace(
            model_info, kind="refiner", format_version=REFINER_FORMAT_VERSION
        )

    def forward(self, image: Tensor, logits: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        """Return one tensor for each of `output_names`."""
        matte = self.model(image, logits)
        return tuple(getattr(matte, name) for name in self.output_names)


class CoarseLogitsGraph(SaliencyGraph):
    """Runs a student at its training size, and returns the refiner's 1 x 1 x S/4 x S/4 input."""

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """Return the logits."""
        # No mobile format has an antialiased resize, so pooling does the reduction.
        size, student_size = image.shape[2], self.model.config.size
        factor = math.ceil(size / student_size)
        student_input = F.avg_pool2d(_resize(image, factor * student_size), factor)
        return (_resize(self.model(student_input).logits, size // LOGIT_STRIDE),)


class MatteGraph(CoarseLogitsGraph):
    """A student followed by a refiner. The output is the refiner's alpha."""

    def __init__(self, student: SaliencyModel, refiner: SaliencyModel) -> None:
        super().__init__(student)
        self.refiner = refiner

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """Return one tensor for each of `output_names`."""
        return (self.refiner(image, *super().forward(image)).alpha,)


def create_graph(model: SaliencyModel, refiner: SaliencyModel | None = None) -> SaliencyGraph:
    """Return the graph of an RGB model or a refiner, or of an RGB model fused with `refiner`.

    Raises:
        ModelError: `model` has other inputs.
    """
    if isinstance(model, Refiner):
        if refiner is not None:
            raise ModelError("--matte requires a model that finds the subject, got a refiner")
        return RefinerGraph(model).eval()
    if model.inputs != ("image",):
        raise ModelError(
            f"expected an RGB model, got a model with inputs {', '.join(model.inputs)}; "
            "run this teacher with `lfsal predict-stack`, "
            "or distill a student from it with `lfsal train RECIPE --teacher`"
        )
    return (SaliencyGraph(model) if refiner is None else MatteGraph(model, refiner)).eval()


class NhwcExportWrapper(nn.Module):
    """`graph` with the channels-last tensors of ONNX and TFLite files, and a backend's methods."""

    def __init__(self, graph: SaliencyGraph) -> None:
        super().__init__()
        self._source_graph = graph
        self.eval()

    def create_example_inputs(self, size: int) -> dict[str, Tensor]:
        """Return the float32 arguments of `forward` for an S of `size`, by input name."""
        inputs = self._source_graph.create_example_inputs(size)
        return {name: x.permute(0, 2, 3, 1).contiguous() for name, x in inputs.items()}

    def forward(self, image: Tensor, logits: Tensor | None = None) -> tuple[Tensor, ...]:
        """Return one tensor for each of `graph.output_names`. Only a refiner takes `logits`."""
        inputs = [image.float().permute(0, 3, 1, 2)]
        if logits is not None:
            inputs.append(logits.reshape(1, 1, *logits.shape[1:3]))
        # For one channel, a reshape has the effect of a transpose, and copies nothing.
        return tuple(
            x.reshape(1, *x.shape[2:], 1) if x.shape[1] == 1 else x.permute(0, 2, 3, 1)
            for x in self._source_graph(*inputs)
        )

    def run(self, pixels: UInt8Array) -> Probabilities:
        """Map S x S x 3 pixels to S x S probabilities."""
        return self._run_unbatched(pixels)[0]

    def refine(self, pixels: UInt8Array, logits: Probabilities) -> RefinerOutput:
        """Map S x S x 3 pixels and S/4 x S/4 logits to a matte."""
        return RefinerOutput(*self._run_unbatched(pixels, logits[..., None]))

    @torch.no_grad()
    def _run_unbatched(self, *inputs: UInt8Array | Probabilities) -> list[Probabilities]:
        device = next(self.parameters()).device
        outputs = self(*(torch.tensor(x[None], device=device) for x in inputs))
        return [x[0].squeeze(2).cpu().numpy() for x in outputs]


def _resize(x: Tensor, size: int) -> Tensor:
    return x if x.shape[2] == size else F.interpolate(x, (size, size), mode="bilinear")
