"""The frozen front of a model. Its output is both what slots read and what they reconstruct."""

from typing import Any, Self

import torch
from einops import rearrange
from torch import Tensor, nn


class BackboneError(ValueError):
    """The backbone that the settings name can't be set up."""


class NotPlainViT(BackboneError):
    """The backbone may work, but not as a `FrozenViT`."""


class Backbone(nn.Module):
    """Maps uint8 images [batch, 3, size, size] to features [batch, side * side, width]."""

    side: int
    width: int

    def outputs(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return all that an image model is given: in the papers, only the features."""
        return (self(images),)

    def widths(self) -> dict[str, int]:
        """Name each of the `outputs` as the model's argument, and give its width."""
        return {"features": self.width}

    def features_and_keys(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features, and what the similarity loss compares: by default the same."""
        features = self(images)
        return features, features


class Pixels(Backbone):
    """No backbone at all: every pixel is a patch, and its colour in [-1, 1] is its feature."""

    def __init__(self, image_size: int) -> None:
        super().__init__()
        self.side, self.width = image_size, 3

    def forward(self, images: Tensor) -> Tensor:
        return rearrange(images / 127.5 - 1, "batch colour row column -> batch (row column) colour")


def create_timm(name: str, pretrained: bool, **options: Any) -> Any:
    """Build a timm model without a classifier. An option that it lacks raises a `TypeError`."""
    import timm  # takes seconds, and pixel models never need it

    try:
        # A run does not store its backbone, so even random weights must come out the same.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return timm.create_model(name, pretrained, num_classes=0, **options)
    except (OSError, RuntimeError, ValueError) as error:
        raise BackboneError(name, error) from error


class Frozen(Backbone):
    """A timm model that never trains, with the `mean` and `std` of the pixels that it expects."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module) -> None:
        from timm.data import resolve_model_data_config

        super().__init__()
        network.requires_grad_(False).eval()
        for statistic in ("mean", "std"):
            values = 255 * torch.tensor(resolve_model_data_config(network)[statistic])
            self.register_buffer(statistic, values[:, None, None], persistent=False)

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode."""
        return super().train(False)


class FrozenViT(Frozen):
    """The patch tokens of a timm vision transformer's last block, before the final norm.

    depth: keep only this many of its first blocks.
    """

    def __init__(
        self, name: str, image_size: int, pretrained: bool = True, depth: int | None = None
    ) -> None:
        from timm.models import VisionTransformer

        try:
            # Drawing random weights takes seconds, so none are drawn that would not be used.
            options = {"weight_init": "skip"} if pretrained else {"depth": depth}
            vit = create_timm(name, pretrained, img_size=image_size, **options)
        except TypeError:  # it doesn't take these options
            vit = None
        if not isinstance(vit, VisionTransformer):
            raise NotPlainViT(name, "keys, depth and trained blocks need a plain ViT, not this")
        super().__init__(vit)
        if image_size % (patch := vit.patch_embed.patch_size[0]):
            raise BackboneError(
                name, f"{image_size} px is not a whole number of {patch} px patches"
            )
        if depth and depth > len(vit.blocks):
            raise BackboneError(name, f"it has {len(vit.blocks)} blocks, and not {depth}")
        vit.blocks, vit.norm = vit.blocks[:depth], nn.Identity()
        self.vit, self.side, self.width = vit, image_size // patch, vit.embed_dim
        # On a CPU in bf16, plain matrix products attend in half the time of the fused kernel.
        # They round the logits, which DINOv2's features feel and DINO's don't.
        self.unfuse = name.endswith(".dino")

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        fused = not (self.unfuse and images.is_cpu and torch.is_autocast_enabled("cpu"))
        for block in self.vit.blocks:
            block.get_submodule("attn").fused_attn = fused  # type: ignore[assignment]
        tokens = self.vit.forward_features((images - self.mean) / self.std)
        return tokens[:, self.vit.num_prefix_tokens :]  # without the class token and any registers

    def features_and_keys(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features, and the last block's attention keys with heads side by side."""
        projected: list[Tensor] = []
        to_qkv = self.vit.blocks[-1].get_submodule("attn.qkv")
        with to_qkv.register_forward_hook(lambda _, __, output: projected.append(output)):
            features = self(images)
        _, keys, _ = projected[0].chunk(3, dim=-1)
        return features, keys[:, self.vit.num_prefix_tokens :]
