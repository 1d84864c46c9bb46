"""The three distillation losses of DUT-LFSaliency (section 4.2).

Each is KL(teacher || student) at a temperature T. The factor T squared keeps the gradient's scale
independent of T.
"""

import torch.nn.functional as F
from torch import Tensor

from lfsal_training.distillation.schemes import SCHEME_OUTPUTS
from lfsal_training.models.base import ModelOutput
from lfsal_training.models.layers import resize_like


def compute_map_divergence(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """Compute Eq. 4 (MFD) on 12 maps, or the first term of Eq. 6 (SFD) on one.

    Args:
        student: Logits, B x C x h x w. They are resized to the teacher's.
        teacher: Logits, B x C x h' x w'.
        temperature: The temperature.

    Returns:
        The mean divergence of each sample, B.
    """
    student = resize_like(student, teacher) / temperature
    teacher = teacher / temperature
    divergence = F.softplus(student) - F.softplus(teacher) - teacher.sigmoid() * (student - teacher)
    return temperature**2 * divergence.mean((1, 2, 3))


def compute_attention_divergence(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """Compute Eq. 5 (AFD) for each sample, from its 12 attention logits."""
    student_log_weights = (student.flatten(1) / temperature).log_softmax(1)
    teacher_log_weights = (teacher.flatten(1) / temperature).log_softmax(1)
    divergence = teacher_log_weights.exp() * (teacher_log_weights - student_log_weights)
    return temperature**2 * divergence.sum(1)


def compute_distillation_losses(
    output: ModelOutput, batch: dict[str, Tensor], weights: dict[str, float], temperature: float
) -> dict[str, Tensor]:
    """Compute the loss of each scheme. The second term of Eq. 6 is the student's supervised loss.

    Args:
        output: The student's output.
        batch: The teacher's outputs, under the names of `ModelOutput`'s fields with the prefix
            `teacher_`, and `has_teacher_output`, which is 0 for samples to ignore.
        weights: The weight of each scheme.
        temperature: The temperature.

    Returns:
        Weighted scalar losses by scheme.
    """
    losses = {}
    for scheme, weight in weights.items():
        field = SCHEME_OUTPUTS[scheme]
        compute = compute_attention_divergence if scheme == "afd" else compute_map_divergence
        divergences = compute(getattr(output, field), batch[f"teacher_{field}"], temperature)
        losses[scheme] = weight * (divergences * batch["has_teacher_output"].flatten()).mean()
    return losses
