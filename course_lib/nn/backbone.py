"""The frozen front of a model. Its output is both what slots read and what they reconstruct."""

import torch
from einops import rearrange
from torch import Tensor, nn


class Pixels(nn.Module):
    """No backbone at all: every pixel is a patch, and its colour in [-1, 1] is its feature."""

    width = 3

    def __init__(self, image_size: int) -> None:
        super().__init__()
        self.side = image_size

    def forward(self, images: Tensor) -> Tensor:
        """uint8 [batch, 3, height, width] to [batch, patch, 3]."""
        return rearrange(images / 127.5 - 1, "batch colour row column -> batch (row column) colour")


class Keys(nn.Module):
    """A transformer block that stops at its attention keys, with their heads side by side."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.norm, self.attn = block.get_submodule("norm1"), block.get_submodule("attn")

    def forward(self, tokens: Tensor) -> Tensor:
        return self.attn.get_submodule("qkv")(self.norm(tokens)).chunk(3, dim=-1)[1]


class FrozenViT(nn.Module):
    """A timm vision transformer's last block, before the final norm, patch tokens only.

    With `keys`, its features are that block's attention keys.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, name: str, image_size: int, pretrained: bool = True, keys: bool = False
    ) -> None:
        import timm  # takes seconds, and pixel models never need it

        super().__init__()
        # A run does not store its backbone, so even random weights must come out the same.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            start = "skip" if pretrained else ""
            vit = timm.create_model(
                name, pretrained, img_size=image_size, num_classes=0, weight_init=start
            )
        preprocessing = timm.data.resolve_model_data_config(vit)
        if not isinstance(vit, timm.models.VisionTransformer):
            raise TypeError(f"{name} is not a plain vision transformer")
        patch_size = vit.patch_embed.patch_size[0]
        if image_size % patch_size:
            raise ValueError(f"{image_size} px is not a whole number of {patch_size} px patches")
        vit.norm = nn.Identity()
        if keys:
            vit.blocks[-1] = Keys(vit.blocks[-1])
        self.vit = vit.requires_grad_(False).eval()
        # On a CPU in bf16, plain matrix products attend in half the time of the fused kernel.
        # They round the logits, which DINOv2's features feel and DINO's don't.
        self.unfuse = name.endswith(".dino")
        self.side = image_size // patch_size
        self.width = vit.embed_dim
        for statistic in ("mean", "std"):
            values = 255 * torch.tensor(preprocessing[statistic])
            self.register_buffer(statistic, values[:, None, None], persistent=False)

    def train(self, mode: bool = True) -> "FrozenViT":
        return super().train(False)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        """uint8 [batch, 3, height, width] to [batch, patch, width]."""
        fused = not (self.unfuse and images.is_cpu and torch.is_autocast_enabled("cpu"))
        for block in self.vit.blocks:
            block.get_submodule("attn").fused_attn = fused  # type: ignore[assignment]
        tokens = self.vit.forward_features((images - self.mean) / self.std)
        return tokens[:, self.vit.num_prefix_tokens :]  # the class token and any registers

    def features_and_keys(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and the last block's attention keys with their heads side by side."""
        projected: list[Tensor] = []
        to_qkv = self.vit.blocks[-1].get_submodule("attn.qkv")
        with to_qkv.register_forward_hook(lambda _, __, output: projected.append(output)):
            features = self(images)
        _, keys, _ = projected[0].chunk(3, dim=-1)
        return features, keys[:, self.vit.num_prefix_tokens :]
