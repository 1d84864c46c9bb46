"""Selection of the formats and precisions that a kind of model supports."""

from collections.abc import Sequence

from lfsal.console import console
from lfsal.errors import LfsalError
from lfsal_export.formats import (
    FLOAT_PRECISIONS,
    FULL_INTEGER_PRECISION,
    PRECISIONS,
    list_available_formats,
)


def select_precisions_by_format(
    model_name: str,
    model_kind: str,
    formats: Sequence[str] | None,
    precisions: Sequence[str] | None,
    input_type: str = "uint8",
    has_refiner: bool = False,
) -> dict[str, list[str]]:
    """Return the precisions to export, by format, and print one line for each that is skipped.

    `formats` defaults to those that are installed. `has_refiner` is whether the graph is or
    contains the refiner.

    Raises:
        LfsalError: An unsupported format is requested, or a format together with a precision
            that it does not support, or nothing remains to export.
    """
    precisions_by_format: dict[str, list[str]] = {}
    skip_messages = []
    default_precisions = FLOAT_PRECISIONS if has_refiner else PRECISIONS
    for format_name in dict.fromkeys(formats or list_available_formats()):
        if message := _explain_unsupported_format(model_name, model_kind, format_name, input_type):
            skip_messages.append(message)
            if formats:
                raise LfsalError(skip_messages[-1])
            continue
        for precision in dict.fromkeys(precisions or default_precisions):
            if reason := _explain_unsupported_precision(
                model_kind, format_name, precision, input_type, has_refiner
            ):
                skip_messages.append(
                    f"{format_name} {precision} is unsupported for {model_name}: {reason}"
                )
                if formats and precisions:
                    raise LfsalError(skip_messages[-1])
                continue
            precisions_by_format.setdefault(format_name, []).append(precision)

    if not precisions_by_format:
        raise LfsalError("; ".join(skip_messages))
    for message in skip_messages:
        console.print(f"Skipping: {message}")
    return precisions_by_format


def _explain_unsupported_format(
    model_name: str, model_kind: str, format_name: str, input_type: str
) -> str | None:
    if (model_kind, format_name) == ("vit", "tflite"):
        reason = "the converter fails on a vision transformer's MLP blocks"
        return f"{format_name} is unsupported for {model_name}: {reason}"
    if format_name == "coreml" and input_type != "uint8":
        return f"coreml is unsupported with input type {input_type}: its input is always an image"
    return None


def _explain_unsupported_precision(
    model_kind: str, format_name: str, precision: str, input_type: str, has_refiner: bool
) -> str | None:
    if has_refiner and precision not in FLOAT_PRECISIONS:
        return "the refiner has only fp32 and fp16"
    if precision == FULL_INTEGER_PRECISION and format_name != "tflite":
        return "only tflite has this precision"
    if precision == FULL_INTEGER_PRECISION and input_type != "uint8":
        return f"it requires input type uint8, got {input_type}"
    if (model_kind, format_name, precision) == ("vit", "onnx", "int8"):
        return "only convolutions are quantized, so fp16 is smaller"
    return None
