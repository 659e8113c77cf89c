"""Training a vision transformer's last blocks, as SPOT does (Kakogeorgiou et al. 2024).

The slots read a trained copy of those blocks. The decoder's target stays the frozen features,
since a target that could learn would collapse to a constant.
"""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from course_lib.nn.backbone import BackboneError, FrozenViT


class TappedViT(FrozenViT):
    """A frozen transformer that also gives the tokens which enter its last `blocks` blocks.

    A cache has one row for each patch, so the class token and any registers are cut into pieces,
    and ride in a few more channels of the patch tokens.
    """

    def __init__(
        self, name: str, image_size: int, pretrained: bool, depth: int | None, blocks: int
    ) -> None:
        super().__init__(name, image_size, pretrained, depth)
        if blocks > len(self.vit.blocks):
            raise BackboneError(name, f"it has {len(self.vit.blocks)} blocks, and not {blocks}")
        self.blocks, self.prefix = blocks, self.vit.num_prefix_tokens
        self.spare = math.ceil(self.prefix * self.width / self.side**2)

    def extra_repr(self) -> str:
        return f"blocks={self.blocks}"  # a cache's name depends on this

    def widths(self) -> dict[str, int]:
        return {"features": self.width, "tokens": self.width + self.spare}

    def outputs(self, images: Tensor) -> tuple[Tensor, ...]:
        entering: list[Tensor] = []
        first = self.vit.blocks[-self.blocks]
        with first.register_forward_pre_hook(lambda _, inputs: entering.append(inputs[0])):
            features = self(images)
        prefix, patches = entering[0].split([self.prefix, self.side**2], dim=1)
        padding = self.spare * self.side**2 - self.prefix * self.width
        pieces = functional.pad(prefix.flatten(1), (0, padding)).view(*patches.shape[:2], -1)
        return features, torch.cat([patches, pieces], dim=-1)


class TrainedBlocks(nn.Module):
    """A copy of a transformer's last blocks, which starts by giving the frozen features."""

    def __init__(self, backbone: TappedViT) -> None:
        super().__init__()
        self.prefix, self.width = backbone.prefix, backbone.width
        self.layers = copy.deepcopy(backbone.vit.blocks[-backbone.blocks :]).requires_grad_()

    def forward(self, tokens: Tensor | None) -> Tensor:
        """From the backbone's second output to features [batch, patch, width]."""
        if tokens is None:
            raise TypeError(
                "a model with trained blocks needs `tokens`: call it as model(features, "
                "tokens=tokens), with features, tokens = model.backbone.outputs(images)"
            )
        patches, pieces = tokens[..., : self.width], tokens[..., self.width :].flatten(1)
        prefix = pieces[:, : self.prefix * self.width].unflatten(1, (self.prefix, self.width))
        return self.layers(torch.cat([prefix, patches], dim=1))[:, self.prefix :]
