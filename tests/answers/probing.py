"""Assignment 16."""

from collections import Counter
from itertools import permutations, product

import torch
from torch import nn

WRONG = {
    "ridge_probe": [
        ("vectors.mean(dim=0), targets.mean(dim=0)", "0 * vectors[0], 0", "origin"),
        ("(unseen - mean)", "(unseen - unseen.mean(dim=0))", "leak"),
        (" + offset", "", "shift"),
        ("penalty *", "penalty * len(vectors) *", "mean"),
        (
            "    mean, offset = vectors.mean(dim=0), targets.mean(dim=0)",
            "    vectors, unseen = (nn.ConstantPad1d((0, 1), 1)(x) for x in (vectors, unseen))"
            "\n    mean, offset = 0 * vectors[0], 0",
            "bias",
        ),
    ],
    "retrieval_accuracy": [
        (" / vectors.norm(dim=1, keepdim=True)", "", "length"),
        ("scenes[:, None] == scenes", "torch.eye(len(scenes)).bool()", "scene"),
        ("(unit @ unit.T)", "(-unit @ unit.T)", "furthest"),
    ],
    "RelationNetwork": [
        ("~torch.eye(count, dtype=torch.bool)", "torch.ones(count, count).bool()", "itself"),
        ("~torch.eye(count, dtype=torch.bool)", "torch.ones(count, count).triu(1).bool()", "once"),
        (".sum(dim=1)", ".mean(dim=1)", "mean"),
        (".relu().sum(dim=1)", ".sum(dim=1).relu()", "late"),
    ],
    "pooled_ceiling": [
        ("sum(most) / len(scenes) / objects", "1 / classes", "chance"),
        ("sum(most) / len(scenes)", "1", "distinct"),
        (" / objects", "", "count"),
    ],
}


def ridge_probe(vectors, targets, unseen, penalty):
    width = vectors.shape[1]
    inputs, tests = (nn.functional.pad(x, (0, 1), value=1).double() for x in (vectors, unseen))
    rows = torch.cat([inputs, penalty**0.5 * torch.eye(width, width + 1)])
    goals = torch.cat([targets, torch.zeros(width, targets.shape[1])]).double()
    return tests @ torch.linalg.lstsq(rows, goals).solution


def retrieval_accuracy(vectors, classes, scenes):
    hits = 0
    for vector, kind, scene in zip(vectors, classes, scenes, strict=True):
        cosines = torch.cosine_similarity(vector, vectors[scenes != scene])
        hits += int(classes[scenes != scene][cosines.argmax()] == kind)
    return hits / len(vectors)


class RelationNetwork(nn.Module):
    def __init__(self, width, hidden, outputs):
        super().__init__()
        self.answer, self.pair = nn.Linear(hidden, outputs), nn.Linear(2 * width, hidden)

    def forward(self, slots):
        pairs = permutations(slots.unbind(1), 2)
        return self.answer(sum(self.pair(torch.cat(pair, 1)).relu() for pair in pairs))


def pooled_ceiling(objects, classes):
    scenes = product(range(classes), repeat=objects)
    return sum(Counter(scene).most_common(1)[0][1] for scene in scenes) / classes**objects / objects
