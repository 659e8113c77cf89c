"""Measures, without training, how much of each video objective the true masks explain.

A decoder that is given masks can predict a mean feature for each. For the similarity target it can
learn where each patch's matches lie on average, and then favour some moves and some later patches
for each mask. A share is how much of the error with one mask for everything goes away. Any split
removes some, so the grid's share stands beside it: a loss rewards objects by their difference.
"""

import argparse
import math
from collections.abc import Callable
from typing import get_args

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from course_lib.data.scenes import MovingKind
from course_lib.lesson import clip_batch
from course_lib.nn import FrozenViT, SimilarityTarget, coordinates
from course_lib.training import Hardware, encode, grid_masks
from course_lib.training.recipes.mini import DINO_SMALL

FRAME, CELLS = 3, 4
TEMPERATURES = (0.075, 0.25)  # the paper's, on MOVi and on YouTube-VIS
SMOOTHING = 0.01
ROUNDS = 3

Error = Callable[[Tensor, Tensor], Tensor]  # of a target and masks


def feature_error(features: Tensor, masks: Tensor) -> Tensor:
    """features: [scene, patch, width]. masks: one-hot, [scene, patch, mask]."""
    means = masks.mT @ features / masks.sum(dim=1)[..., None].clamp(min=1)
    return (features - masks @ means).square().mean()


def divergence(target: Tensor, masks: Tensor) -> Tensor:
    """Fit the target [scene, patch, later patch] by iterative scaling, and give what is left."""
    side = math.isqrt(target.shape[-1])
    places = (coordinates(side) * (side - 1)).round().long()
    steps = places[None] - places[:, None] + side - 1
    moves = (steps[..., 0] * 2 * side + steps[..., 1]).expand_as(target)

    def by_move(shares: Tensor) -> Tensor:
        return shares.new_zeros(*shares.shape[:2], 4 * side**2).scatter_(2, moves, shares)

    def ratio(wanted: Tensor, given: Tensor) -> Tensor:
        return masks @ ((masks.mT @ wanted + SMOOTHING) / (masks.mT @ given + SMOOTHING))

    fitted = (target.mean(dim=0) + SMOOTHING / side**2).expand_as(target)
    for _ in range(ROUNDS):
        scaled = fitted * ratio(by_move(target), by_move(fitted)).gather(2, moves)
        fitted = functional.normalize(scaled, p=1, dim=-1)
        fitted = functional.normalize(fitted * ratio(target, fitted), p=1, dim=-1)
    return functional.kl_div(fitted.log(), target, reduction="sum")


def measure(kind: MovingKind, count: int, size: int, offset: int) -> pd.DataFrame:
    """Tabulate each objective's explained share in percent, for the true masks and the grid."""
    clips, backbone = clip_batch(kind, count, size), FrozenViT(DINO_SMALL, size)
    pairs, side = clips.frames[:, [FRAME, FRAME + offset]], backbone.side
    features, keys = encode(backbone, pairs, Hardware.choose("cpu"), keys=True)
    features = functional.layer_norm(features[:, 0], features.shape[-1:])
    errors: dict[str, tuple[Error, Tensor]] = {
        "features": (feature_error, features - features.mean(dim=0))
    }
    for temperature in TEMPERATURES:
        target = SimilarityTarget(side, 1, temperature)(keys)[:, 0]
        errors[f"similarity at {temperature}"] = (divergence, target)

    pixels = functional.one_hot(clips.instances[:, FRAME]).permute(0, 3, 1, 2).float()
    true = functional.adaptive_avg_pool2d(pixels, side).flatten(2).argmax(dim=1)
    splits = {"true masks": true, "grid": grid_masks(CELLS, side).flatten().expand_as(true)}
    whole = torch.ones(count, side**2, 1)
    rows = {
        name: {
            split: 1
            - float(error(goal, functional.one_hot(ids.long()).float()) / error(goal, whole))
            for split, ids in splits.items()
        }
        for name, (error, goal) in errors.items()
    }
    return 100 * pd.DataFrame(rows).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=get_args(MovingKind))
    parser.add_argument("--scenes", type=int, default=48)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--offset", type=int, default=1, choices=range(1, 5))
    options = parser.parse_args()
    for each_kind in options.kinds:
        shares = measure(each_kind, options.scenes, options.size, options.offset)
        print(each_kind, shares.round(), sep="\n")
