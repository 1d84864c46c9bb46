"""The guided refinement and fusion module (GRFM) of GFRNet, sections III-A to III-C.

A guide is a modality that refines the focal stack: the all-in-focus "image", or "depth". Stack
features are (B * 12) x C x h x w. Guide features and fused features are B x C x h x w.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from lfsal_training.constants import SLICE_COUNT
from lfsal_training.models.layers import conv, conv_bn_relu, global_pool

_REDUCTION_RATIO = 8
"""Channel reduction in the bottlenecks of channel attention and coordinate attention."""

_DICE_EPSILON = 1e-4
"""Not in Eq. 5, which divides by zero if a channel is zero in both the stack and the guide."""

type RefinementType = Literal["ARM", "DRM"] | None


class AblationVariant(NamedTuple):
    """A GRFM architecture from the paper's Tables II to IV.

    Attributes:
        guides: The refinement module of each guide. With None, the guide is fused with the stack
            but does not refine it.
        cross_fusion: Whether to merge the two stack branches by Eq. 3, or by concatenation.
        slice_fusion: Whether to merge the slices by `SliceFusion`, or by `SliceConcatenation`.
        progressive: Whether to aggregate the modalities in two steps (Eq. 4), or in one.
    """

    guides: dict[str, RefinementType]
    cross_fusion: bool = True
    slice_fusion: bool = True
    progressive: bool = True


_FULL_GUIDES: dict[str, RefinementType] = {"image": "ARM", "depth": "DRM"}
VARIANTS = {
    "full": AblationVariant(_FULL_GUIDES),
    # Table II: refinement modules.
    "M0": AblationVariant({"image": None, "depth": None}),
    "M1": AblationVariant({"image": "ARM", "depth": None}),
    "M2": AblationVariant({"image": None, "depth": "DRM"}),
    "M3": AblationVariant({"image": "ARM", "depth": "ARM"}),
    "M4": AblationVariant({"image": "DRM", "depth": "DRM"}),
    "M5": AblationVariant({"image": "DRM", "depth": "ARM"}),
    # Table III: modalities.
    "V0": AblationVariant({}),
    "V1": AblationVariant({"image": "ARM"}),
    "V2": AblationVariant({"depth": "DRM"}),
    # Table IV: fusion operations.
    "P0": AblationVariant(_FULL_GUIDES, cross_fusion=False),
    "P1": AblationVariant(_FULL_GUIDES, slice_fusion=False),
    "P2": AblationVariant(_FULL_GUIDES, progressive=False),
}


def make_fusion_block(in_channels: int, width: int, kernel_size: int) -> nn.Sequential:
    """Return the three conv-BN-ReLU layers that end `SliceFusion` and each decoder level."""
    return nn.Sequential(
        conv_bn_relu(in_channels, width, kernel_size),
        conv_bn_relu(width, width, kernel_size),
        conv_bn_relu(width, width, kernel_size),
    )


def _repeat_per_slice(x: Tensor) -> Tensor:
    """Repeat B x ... guide features to (B * 12) x ..., in the order of stack features."""
    return x.repeat_interleave(SLICE_COUNT, 0)


class ChannelAttention(nn.Module):
    """Channel attention (CA): squeeze-and-excitation with a residual connection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        reduced_width = max(width // _REDUCTION_RATIO, 1)
        self.gate = nn.Sequential(
            conv(width, reduced_width, 1), nn.ReLU(), conv(reduced_width, width, 1), nn.Sigmoid()
        )

    def forward(self, x: Tensor) -> Tensor:
        """Add the channel-gated B x C x h x w features to `x`."""
        return x + x * self.gate(global_pool(x))


class SliceFusion(nn.Module):
    """Focal slice fusion (FF), Eqs. 8 and 9: fuses the sum and the maximum over the slices."""

    def __init__(self, width: int, kernel_size: int) -> None:
        super().__init__()
        self.before_sum = conv_bn_relu(width, width)
        self.before_max = conv_bn_relu(width, width)
        self.fuse = make_fusion_block(2 * width, width, kernel_size)

    def forward(self, stack: Tensor) -> Tensor:
        """Fuse (B * 12) x C x h x w slice features into B x C x h x w."""
        slice_sum = self.before_sum(stack).unflatten(0, (-1, SLICE_COUNT)).sum(1)
        slice_max = self.before_max(stack).unflatten(0, (-1, SLICE_COUNT)).amax(1)
        # The factor is not in Eq. 9, but in the authors' published model.
        return self.fuse(torch.cat([slice_sum, SLICE_COUNT * slice_max], 1))


class SliceConcatenation(nn.Module):
    """Ablation P1's replacement for `SliceFusion`: convolves the concatenated slices."""

    def __init__(self, width: int, kernel_size: int) -> None:
        super().__init__()
        self.fuse = conv_bn_relu(SLICE_COUNT * width, width, kernel_size)

    def forward(self, stack: Tensor) -> Tensor:
        """Fuse (B * 12) x C x h x w slice features into B x C x h x w."""
        return self.fuse(stack.unflatten(0, (-1, SLICE_COUNT)).flatten(1, 2))


class AWM(nn.Module):
    """Alignment weighting module, Eq. 5: scores the Dice similarity of each slice to the guide."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_stack = conv_bn_relu(width, width)
        self.of_guide = conv_bn_relu(width, width)
        self.score = nn.Conv2d(width, 1, 1, bias=False)

    def forward(self, stack: Tensor, guide: Tensor) -> Tensor:
        """Return the B x 12 alignment logits, before the softmax of Eq. 5."""
        stack = self.of_stack(stack)
        guide = _repeat_per_slice(self.of_guide(guide))
        dice = global_pool(stack * guide) / (global_pool(stack + guide) + _DICE_EPSILON)
        return self.score(dice).view(-1, SLICE_COUNT)


class ARM(nn.Module):
    """All-in-focus-based refinement module, Eqs. 5 to 7: slice weights, then spatial attention."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.awm = AWM(width)
        self.mask = nn.Sequential(conv_bn_relu(width, width), conv(width, 1))

    def forward(self, stack: Tensor, guide: Tensor) -> tuple[Tensor, Tensor]:
        """Return the refined stack features and the B x 12 alignment logits."""
        alignment_logits = self.awm(stack, guide)
        weighted = stack * alignment_logits.softmax(1).view(-1, 1, 1, 1).to(stack.dtype)
        mask = self.mask(weighted * _repeat_per_slice(guide)).sigmoid()
        return weighted + weighted * mask, alignment_logits


class DRM(nn.Module):
    """Depth-based refinement module, Eq. 10: coordinate attention over the stack and the guide."""

    def __init__(self, width: int) -> None:
        super().__init__()
        reduced_width = max(width // _REDUCTION_RATIO, 1)
        self.join_rows = conv(2 * width, width, 1)
        self.join_columns = conv(2 * width, width, 1)
        self.encode = conv_bn_relu(width, reduced_width, 1)
        self.row_mask = conv(reduced_width, width, 1)
        self.column_mask = conv(reduced_width, width, 1)

    def forward(self, stack: Tensor, guide: Tensor) -> tuple[Tensor, None]:
        """Return the refined stack features, and None in place of the `ARM`'s alignment logits."""
        rows = self._pool_and_concatenate(stack, guide, dim=3)  # (B * 12) x 2C x h x 1
        columns = self._pool_and_concatenate(stack, guide, dim=2)  # (B * 12) x 2C x w x 1
        joined = torch.cat([self.join_rows(rows), self.join_columns(columns)], 2)
        rows, columns = self.encode(joined).split(list(stack.shape[2:]), 2)
        row_mask = self.row_mask(rows).sigmoid()  # (B * 12) x C x h x 1
        column_mask = self.column_mask(columns).sigmoid().mT  # (B * 12) x C x 1 x w
        return stack * row_mask * column_mask, None

    @staticmethod
    def _pool_and_concatenate(stack: Tensor, guide: Tensor, dim: int) -> Tensor:
        """Average both inputs over the spatial dimension `dim`, and concatenate their channels."""
        return torch.cat([stack.mean(dim), _repeat_per_slice(guide.mean(dim))], 1)[..., None]


class GRFM(nn.Module):
    """Guided refinement and fusion module, Eqs. 1 to 4.

    Each guide refines its own branch of the stack features (Eqs. 1 and 2). The branches are
    cross-fused (Eq. 3), and then aggregated with the guide features (Eq. 4).
    """

    def __init__(self, width: int, kernel_size: int, variant: AblationVariant) -> None:
        super().__init__()
        self.variant = variant
        guides = variant.guides
        branch_names = list(guides) or ["stack"]
        fusion_class = SliceFusion if variant.slice_fusion else SliceConcatenation
        self.split = nn.ModuleDict({name: conv_bn_relu(width, width) for name in branch_names})
        self.fusion = nn.ModuleDict(
            {name: fusion_class(width, kernel_size) for name in branch_names}
        )
        self.attend = nn.ModuleDict({name: ChannelAttention(width) for name in guides})
        self.refine = nn.ModuleDict()
        for name, refinement_type in guides.items():
            if refinement_type is not None:
                self.refine[name] = ARM(width) if refinement_type == "ARM" else DRM(width)

        has_two_guides = len(guides) == 2
        self.cross = conv_bn_relu(2 * width, width) if has_two_guides else None
        self.merge_guides = (
            conv_bn_relu(2 * width, width) if has_two_guides and variant.progressive else None
        )
        merge_input_count = 2 if variant.progressive else 3
        self.merge = conv_bn_relu(merge_input_count * width, width) if guides else nn.Identity()

    def forward(self, stack: Tensor, guides: dict[str, Tensor]) -> tuple[Tensor, Tensor | None]:
        """Return the fused features, and the alignment logits of the first `ARM`, if any."""
        guides = {name: self.attend[name](guide) for name, guide in guides.items()}

        branches = []
        alignment_logits = None
        for name, split in self.split.items():
            branch = split(stack)
            if name in self.refine:
                branch, branch_logits = self.refine[name](branch, guides[name])
                if alignment_logits is None:
                    alignment_logits = branch_logits
            branches.append(self.fusion[name](branch))

        if self.cross is not None:
            if self.variant.cross_fusion:
                image_branch, depth_branch = branches
                branches = [image_branch + depth_branch, image_branch * depth_branch]
            branches = [self.cross(torch.cat(branches, 1))]

        guide_features = list(guides.values())
        if self.merge_guides is not None:
            guide_features = [self.merge_guides(torch.cat(guide_features, 1))]
        return self.merge(torch.cat(branches + guide_features, 1)), alignment_logits
