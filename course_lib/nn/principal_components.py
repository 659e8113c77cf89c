"""Conditioning for small models: keep only the directions in which the features vary most."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional


class PrincipalComponents(nn.Module):
    """Layer norm, then a fixed projection that `fit` finds once. The output has variance 1.

    Raw ViT features are dominated by their mean and a few huge channels, which a small model
    spends its whole budget on.
    """

    mean: Tensor
    projection: Tensor

    def __init__(self, width: int, components: int) -> None:
        super().__init__()
        if components > width:
            raise ValueError(f"{width} channels can't give {components} components")
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("projection", torch.eye(width, components))

    @torch.no_grad()
    def fit(self, features: Iterable[Tensor]) -> None:
        """features: a sample of the training set, in pieces [..., width] that are not kept."""
        count, total, products = 0, torch.zeros(()).double(), torch.zeros(()).double()
        for piece in features:
            patches = functional.layer_norm(piece, self.mean.shape).flatten(end_dim=-2)
            count, total = count + len(patches), total + patches.sum(dim=0).cpu().double()
            products = products + (patches.T @ patches).cpu().double()
        covariance = (products - total.outer(total) / count) / (count - 1)
        variances, directions = torch.linalg.eigh(covariance)
        kept = slice(-self.projection.shape[1], None)
        scale = variances[kept].mean().clamp(min=1e-12).sqrt()
        self.mean.copy_((total / count).float())
        self.projection.copy_((directions[:, kept].flip(1) / scale).float())

    def forward(self, features: Tensor) -> Tensor:
        """[batch, patch, width] to [batch, patch, component]."""
        centred = functional.layer_norm(features, self.mean.shape, bias=-self.mean)
        return (centred @ self.projection).to(features.dtype)
