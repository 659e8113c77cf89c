"""The references and checks of assignment 16, probing."""

from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

from course_lib.checks.exercise import NONE, Case, Slips, exercise, numbers
from course_lib.checks.modules import module_exercise


@exercise(
    returns={"predictions": "test object, output"},
    cases=lambda: [
        (numbers(n, d) + 1, numbers(n, out) + 2, numbers(m, d) + 1, penalty)
        for n, m, d, out, penalty in ((4, 2, 2, 1, 0.5), (9, 5, 4, 2, 3.0), (3, 4, 6, 2, 2.0))
    ],
    hints={
        "origin": "The fit goes through the origin. Nothing plays the part of the bias.",
        "leak": "The test vectors are centred by their own mean. A probe may learn nothing from "
        "the data that it is tested on.",
        "shift": "The targets' mean was taken away for the fit, and is not given back.",
        "mean": "Your fit minimises the mean of the squared errors. It should be their sum.",
        "bias": "The bias is penalised too, as if it were one more weight.",
    },
)
def ridge_probe(
    vectors: Tensor, targets: Tensor, unseen: Tensor, penalty: float, *, slips: Slips = NONE
) -> Tensor:
    """Fits a linear probe in closed form, and applies it to unseen vectors."""
    if "bias" in slips:
        vectors, unseen = (functional.pad(x, (0, 1), value=1.0) for x in (vectors, unseen))
    has_bias = "origin" not in slips and "bias" not in slips
    mean, offset = (x.mean(dim=0) * has_bias for x in (vectors, targets))
    centred, penalty = vectors - mean, penalty * (len(vectors) if "mean" in slips else 1)
    normal = centred.T @ centred + penalty * torch.eye(len(mean))
    weights = torch.linalg.solve(normal, centred.T @ (targets - offset))
    unseen = unseen - (unseen.mean(dim=0) if "leak" in slips else mean)
    return unseen @ weights + (0 if "shift" in slips else offset)


def galleries() -> Iterator[Case]:
    """Yields objects that resemble the others of their own scene."""
    for scenes, each, width in ((3, 2, 2), (20, 3, 4), (40, 4, 6), (50, 4, 3)):
        scene = torch.arange(scenes).repeat_interleave(each)
        classes = (scene + torch.randint(2, scene.shape)) % 3
        vectors = torch.randn(scenes, width)[scene] + torch.randn(3, width)[classes]
        vectors = vectors + 0.3 * torch.randn_like(vectors)
        yield vectors * torch.randn(len(scene), 1).exp(), classes, scene


@exercise(
    returns={"share": ""},
    cases=galleries,
    hints={
        "scene": "An object can still be answered by another one from its own scene.",
        "length": "Long vectors are chosen too often. A dot product is not yet a cosine.",
        "furthest": "The least similar object is retrieved.",
    },
)
def retrieval_accuracy(
    vectors: Tensor, classes: Tensor, scenes: Tensor, *, slips: Slips = NONE
) -> Tensor:
    """Computes how often an object's nearest neighbour in another scene has its class."""
    unit = vectors if "length" in slips else functional.normalize(vectors, dim=1)
    groups = torch.arange(len(scenes)) if "scene" in slips else scenes
    similarity = unit @ unit.T * (-1 if "furthest" in slips else 1)
    nearest = similarity.masked_fill(groups[:, None] == groups, -torch.inf).argmax(dim=1)
    return (classes[nearest] == classes).float().mean()


@module_exercise(
    returns={"answers": "batch, output"},
    cases=lambda: [(2, 4, 1, numbers(1, 3, 2)), (3, 8, 2, numbers(2, 5, 3))],
    hints={
        "itself": "Each slot is also paired with itself.",
        "once": "Each pair is taken in one order only, so the answer depends on the slots' order.",
        "mean": "The pairs are averaged, so their number is lost.",
        "late": "The ReLU comes after the sum. Each pair has to pass through it by itself.",
    },
    gradients=("slots",),
)
class RelationNetwork(nn.Module):
    """Adds up what a layer makes of each ordered pair of slots."""

    def __init__(self, width: int, hidden: int, outputs: int, *, slips: Slips = NONE) -> None:
        super().__init__()
        self.slips = slips
        self.pair, self.answer = nn.Linear(2 * width, hidden), nn.Linear(hidden, outputs)

    def forward(self, slots: Tensor) -> Tensor:
        slips, count = self.slips, slots.shape[1]
        first, second = torch.cartesian_prod(torch.arange(count), torch.arange(count)).T
        kept = (first != second) | ("itself" in slips)
        kept = kept & (first <= second) if "once" in slips else kept
        pairs = self.pair(torch.cat([slots[:, first[kept]], slots[:, second[kept]]], dim=-1))
        total = pairs.sum(dim=1).relu() if "late" in slips else pairs.relu().sum(dim=1)
        return self.answer(total / (pairs.shape[1] if "mean" in slips else 1))


@exercise(
    returns={"accuracy": ""},
    cases=lambda: [(2, 3), (3, 10), (4, 2), (1, 5), (5, 4)],
    hints={
        "chance": "That is a blind guess. This probe knows the classes of the scene's objects.",
        "distinct": "That would be right if no two objects of a scene could share a class.",
        "count": "That is the number of objects that it gets right, and not their share.",
    },
)
def pooled_ceiling(objects: int, classes: int, *, slips: Slips = NONE) -> float:
    """Computes the best accuracy of a probe that gives all of a scene's objects one answer."""
    if slips & {"chance", "distinct"}:
        return 1 / (classes if "chance" in slips else objects)
    most = [max(map(scene.count, scene)) for scene in product(range(classes), repeat=objects)]
    return sum(most) / len(most) / (1 if "count" in slips else objects)
