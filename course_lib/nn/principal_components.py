"""Conditioning for small models: keep only the directions in which the features vary most."""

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
    def fit(self, features: Tensor) -> None:
        """features: [batch, patch, width], a sample of the training set."""
        patches = functional.layer_norm(features, self.mean.shape).flatten(end_dim=-2)
        variances, directions = torch.linalg.eigh(patches.T.cov().cpu().double())
        kept = slice(-self.projection.shape[1], None)
        scale = variances[kept].mean().clamp(min=1e-12).sqrt()
        self.mean.copy_(patches.mean(dim=0))
        self.projection.copy_((directions[:, kept].flip(1) / scale).float())

    def forward(self, features: Tensor) -> Tensor:
        """[batch, patch, width] to [batch, patch, component]."""
        centred = functional.layer_norm(features, self.mean.shape, bias=-self.mean)
        return (centred @ self.projection).to(features.dtype)
