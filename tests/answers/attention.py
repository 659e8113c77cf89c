"""Assignment 02."""

import torch
from einops import einsum

WRONG = {
    "slot_updates": [
        ("softmax(dim=1)", "softmax(dim=-1)", "axis"),
        ("weights @ values", "attention @ values", "sum"),
        (" / keys.shape[-1] ** 0.5", "", "unscaled"),
        (" ** 0.5", "", "width"),
        ("values, attention", "values, weights", "weights"),
        (" + 1e-8", "", "wins nothing"),
    ],
    "padded_updates": [
        (
            "logits.masked_fill(~real_slots[:, :, None], -torch.inf)\n    attention = ",
            "logits\n    attention = real_slots[..., None] * ",
            "rivals",
        ),
        ("-torch.inf)\n    attention = ", "0)\n    attention = real_slots[..., None] * ", "zero"),
        (" * real_patches[:, None]", "", "patches"),
        (" + 1e-8", "", "nan"),
    ],
    "distances_as_dots": [
        ("-lengths", "0 * lengths", "lengths"),
        ("-lengths", "lengths", "sign"),
        ("2 * centres", "centres", "two"),
        ("sharpness * ", "", "sharpness"),
    ],
    "critical_sharpness": [
        ("2 * ", "", "two"),
        (".max()", ".sum()", "total"),
        ("torch.linalg.eigvalsh(covariance)", "covariance.diag()", "axes"),
        (" - points.mean(dim=0)", "", "centre"),
        ("centred.T @ centred / len(points)", "points.T.cov()", "sample"),
    ],
}


def slot_updates(queries, keys, values):
    logits = einsum(keys, queries, "b n d, b k d -> b n k") * queries.size(2) ** -0.5
    shares = logits.softmax(-1)
    weights = torch.nn.functional.normalize(shares + 1e-8, p=1, dim=1)
    return [einsum(weights, values, "b n k, b n d -> b k d"), shares.transpose(1, 2)]


def padded_updates(queries, keys, values, real_slots, real_patches):
    updates = torch.zeros(*real_slots.shape, values.shape[2])
    for b, (k, n) in enumerate(zip(real_slots, real_patches, strict=True)):
        updates[b, k] = slot_updates(queries[b, k][None], keys[b, n][None], values[b, n][None])[0]
    return updates


def distances_as_dots(centres, points, sharpness):
    queries = torch.column_stack([centres.norm(dim=1) ** 2 / 2, centres])
    return queries, 2 * sharpness * torch.nn.functional.pad(points, (1, 0), value=-1)


def critical_sharpness(points):
    return len(points) / 2 / torch.linalg.svdvals(points.double() - points.mean(0))[0].item() ** 2
