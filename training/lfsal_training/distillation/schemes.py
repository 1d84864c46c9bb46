"""Selection of the distillation schemes that a teacher and a student have in common."""

from lfsal.errors import LfsalError
from lfsal_training.config.schema import DistillationConfig
from lfsal_training.models.base import SaliencyModel

SCHEME_OUTPUTS = {"mfd": "slice_logits", "afd": "attention_logits", "sfd": "logits"}
"""The field of `ModelOutput` that each scheme compares."""


def resolve_loss_weights(
    config: DistillationConfig, student: SaliencyModel, teacher: SaliencyModel | None
) -> dict[str, float]:
    """Return each selected scheme's loss weight, or raise `LfsalError` if a model lacks it."""
    weights = {"mfd": config.mfd, "afd": config.afd, "sfd": config.sfd}
    requested = {name: weight for name, weight in weights.items() if weight is not None}
    if teacher is None:
        if any(requested.values()) or config.requires_online_teacher:
            raise LfsalError("the recipe's [distil] table requires a teacher; pass --teacher")
        return {}
    if student.inputs != ("image",):
        raise LfsalError(f"a student must take one RGB image, but its inputs are {student.inputs}")
    if config.requires_online_teacher and teacher.inputs != ("image",):
        raise LfsalError("distil.remix and distil.features require a teacher of one RGB image")
    if config.feature_loss_weight and not (student.feature_channels and teacher.feature_channels):
        raise LfsalError('distil.features cannot read the features of a model of kind "wrapped"')

    if not requested:
        return {name: 1.0 for name in teacher.schemes if name in student.schemes}
    selected = {name: weight for name, weight in requested.items() if weight}
    for name, weight in selected.items():
        for role, model in {"teacher": teacher, "student": student}.items():
            if name not in model.schemes:
                raise LfsalError(
                    f"distil.{name}={weight:g} requires {SCHEME_OUTPUTS[name]}, "
                    f"but the {role} supports only {', '.join(model.schemes)}"
                )
    return selected
