"""Adapter that trains a user-defined RGB network as a student (DUT-LFSaliency, section 5.7)."""

import torch
from torch import Tensor, nn

from lfsal.errors import ModelError
from lfsal_training.models.base import ModelConfig, ModelOutput, SaliencyModel
from lfsal_training.models.layers import resize_like
from lfsal_training.models.student import MultiFocusnessHead

DEFAULT_ENCODER_NAMES = ("encoder", "backbone")


class CustomModelConfig(ModelConfig, tag="wrapped", frozen=True):
    """Config of `CustomModelAdapter`. Submodule names are those of `network.named_modules()`.

    Attributes:
        features: Name of the submodule whose output is the input of a multi-focusness head.
        mean: Per-channel mean for input normalization, for pixels in [0, 1].
        std: Per-channel standard deviation for input normalization, for pixels in [0, 1].
        encoder: Name of the pretrained submodule, which trains at `train.encoder_lr`. Defaults to
            the network's direct child `encoder` or, failing that, `backbone`, if it has one.
    """

    features: str | None = None
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    encoder: str | None = None

    def build(self, pretrained: bool = False) -> SaliencyModel:
        """Raise `ModelError`, as only the caller can provide the network."""
        # The config holds no import path: loading a checkpoint must never execute arbitrary code.
        raise ModelError(
            'model.kind = "wrapped" requires an nn.Module; pass it in Python with '
            "train(..., network=module) or load_checkpoint(path, network=module)"
        )


class CustomModelAdapter(SaliencyModel):
    """Adapt a `network` that maps normalized B x 3 x H x W images to B x 1 x h x w logits.

    If `network` returns a tuple or a list, its first element is used. Without `config.features`
    the adapter has no parameters of its own and supports only the "sfd" scheme. With it, the
    logits of a `MultiFocusnessHead` are added to the network's, and all schemes are supported.
    """

    config: CustomModelConfig
    mean: Tensor
    scale: Tensor

    def __init__(self, config: CustomModelConfig, network: nn.Module) -> None:
        super().__init__()
        _validate_submodule_name(network, "model.features", config.features)
        _validate_submodule_name(network, "model.encoder", config.encoder)
        self.config = config
        self.network = network
        mean = 255 * torch.tensor(config.mean).view(1, 3, 1, 1)
        std = 255 * torch.tensor(config.std).view(1, 3, 1, 1)
        self.register_buffer("mean", mean, persistent=False)
        self.register_buffer("scale", 1 / std, persistent=False)

        self.eval()
        with torch.no_grad():
            logits, features = self._run_network(torch.zeros(1, 3, config.size, config.size))
        self.train()
        if logits.ndim != 4 or logits.shape[1] != 1:
            raise ModelError(
                f"network must return B x 1 x h x w logits, got shape {list(logits.shape)}"
            )

        self.head = None if features is None else MultiFocusnessHead(features.shape[1])
        if self.head is None:
            self.schemes = ("sfd",)
        else:
            # With a zero-initialized last layer, the initial logits are those of `network`.
            for parameter in self.head.fuse.parameters():
                nn.init.zeros_(parameter)

    def forward(self, image: Tensor) -> ModelOutput:
        """Predict saliency for B x 3 x H x W pixels, adding the head's logits if there is one."""
        logits, features = self._run_network(image)
        if self.head is None:
            return ModelOutput(logits)
        output: ModelOutput = self.head(features)
        return output._replace(logits=logits + resize_like(output.logits, logits))

    def get_encoder_lr_scales(self) -> dict[nn.Parameter, float]:
        """Map the parameters of the network's encoder submodule, if it has one, to 1."""
        children = dict(self.network.named_children())
        default_name = next((name for name in DEFAULT_ENCODER_NAMES if name in children), None)
        encoder_name = self.config.encoder or default_name
        if encoder_name is None:
            return {}
        return dict.fromkeys(self.network.get_submodule(encoder_name).parameters(), 1.0)

    def _run_network(self, image: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the network's logits and the last output of the `config.features` submodule."""
        captured: list[Tensor] = []

        def capture_output(module: nn.Module, inputs: object, output: Tensor) -> None:
            captured.append(output)

        normalized = (image - self.mean) * self.scale
        if self.config.features:
            feature_module = self.network.get_submodule(self.config.features)
            with feature_module.register_forward_hook(capture_output):
                output = self.network(normalized)
        else:
            output = self.network(normalized)
        logits = output[0] if isinstance(output, tuple | list) else output
        return logits, captured[-1] if captured else None


def _validate_submodule_name(network: nn.Module, key: str, name: str | None) -> None:
    """Raise `ModelError` if `name`, the value of recipe key `key`, is not in `network`."""
    if name and name not in dict(network.named_modules(remove_duplicate=False)):
        child_names = list(dict(network.named_children()))
        raise ModelError(f"{key}: network has no submodule {name}; its children are {child_names}")
