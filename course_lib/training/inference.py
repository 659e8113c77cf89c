"""Runs a trained model on images or a video. Scoring, segmenting and previews all go through it."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from course_lib.errors import CourseError
from course_lib.extras import consensus, encode_every, remember
from course_lib.models.grouping import GroupingOutput
from course_lib.models.video import Memory, VideoModel
from course_lib.nn import transition_probabilities
from course_lib.training.hardware import Hardware
from course_lib.training.loader import encode
from course_lib.training.loading import Model, backbone_identity
from course_lib.training.recipes.config import Masks

STREAM_FRAMES = 16
BAND = 2**20  # how many numbers `label_maps` upsamples at a time

# A backbone's outputs so far. Pass one such dict to several calls, and no batch is encoded twice.
BackboneCache = dict[str, tuple[Tensor, ...]]


class Segmentation(NamedTuple):
    """What a model found in a batch, on the CPU. Masks are soft: [batch, slot, patch]."""

    images: Tensor  # uint8 [batch, 3, size, size]
    features: Tensor  # [batch, patch, width], from the backbone
    decoder: Tensor
    slot_attention: Tensor  # of the last pass
    bottom_up: Tensor | None  # slot attention before modulation, in a top-down model
    codes: Tensor | None  # [batch, slot]
    slots: Tensor  # [batch, slot, width]

    @classmethod
    def cat(cls, batches: Iterable["Segmentation"]) -> "Segmentation":
        """Concatenate several batches."""
        fields = zip(*batches, strict=True)
        joined: list[Any] = [None if parts[0] is None else torch.cat(parts) for parts in fields]
        return cls(*joined)

    def select(self, index: slice | Tensor) -> "Segmentation":
        """Keep some of the samples."""
        parts: list[Any] = [None if part is None else part[index] for part in self]
        return Segmentation(*parts)

    def first(self, count: int) -> "Segmentation":
        """Keep the first samples."""
        return self.select(slice(count))

    def masks(self, kind: Masks) -> Tensor:
        """Return the decoder's masks or slot attention's."""
        return self.decoder if kind == "decoder" else self.slot_attention


@contextmanager
def inferring(model: nn.Module, hardware: Hardware, seed: int = 0) -> Iterator[None]:
    """Put the model in evaluation mode, without gradients. The seed decides where slots start."""
    was_training = model.training
    model.eval()
    try:
        with torch.no_grad(), hardware.seeded(seed), hardware.autocast():
            yield
    finally:
        model.train(was_training)


def backbone_outputs(
    model: Model, images: Tensor, hardware: Hardware, cache: BackboneCache | None = None
) -> tuple[Tensor, ...]:
    """Encode images to features in float32, and for a video model to keys too."""
    with_keys = isinstance(model, VideoModel)
    if cache is None:
        return encode(model.backbone, images, hardware, with_keys)
    pixels = hashlib.sha256(images.cpu().contiguous().numpy().data).hexdigest()
    key = f"{backbone_identity(model.backbone)} {with_keys} {hardware} {images.shape} {pixels}"
    if key not in cache:
        cache[key] = encode(model.backbone, images, hardware, with_keys)
    return cache[key]


def _collect(
    images: Tensor, features: Tensor, masks: Tensor, groups: Sequence[GroupingOutput]
) -> Segmentation:
    slots, final = map(torch.cat, zip(*(group.final for group in groups), strict=True))
    first = [group.bottom_up.attention for group in groups if group.bottom_up is not group.final]
    codes = [group.quantized.indices for group in groups if group.quantized is not None]
    optional = (torch.cat(parts) if parts else None for parts in (first, codes))
    parts = (images, features, masks, final, *optional, slots)
    on_cpu: list[Any] = [None if part is None else part.cpu() for part in parts]
    return Segmentation(*on_cpu)


def run_images(
    model: Model, images: Tensor, outputs: Sequence[Tensor], starts: Tensor
) -> Segmentation:
    """Run the model on separate images and their `backbone_outputs`, under `inferring`.

    starts: [restart, batch or 1, slot, width]. Of several, each image keeps its best one's result,
    with their consensus as slot attention's masks. To a video model, an image is a short video.
    """
    features, tries = outputs[0], []
    for start in starts.expand(-1, len(images), -1, -1):
        if isinstance(model, VideoModel):
            clips = (model.target(features)[:, None], outputs[1][:, None])
            tracked = model.track(*clips, Memory(start, None))
            masks, grouped = tracked.masks[:, 0], tracked.frames[0]
        else:
            output = model(features, start, *outputs[1:])
            masks, grouped = output.decoded.masks, output.grouped
        # Without the images and features, which are the same in every try.
        tries.append(_collect(images[:, :0], features[:, :0], masks, [grouped]))
    found = tries[0]
    if len(tries) > 1:
        attention = torch.stack([each.slot_attention for each in tries]).to(features.device)
        best, agreed = consensus(attention, model.target(features))
        found = Segmentation.cat(tries).select(best.cpu() * len(images) + torch.arange(len(images)))
        found = found._replace(slot_attention=agreed.cpu())
    return found._replace(images=images.cpu(), features=features.cpu())


def segment(
    model: Model,
    images: Tensor,
    hardware: Hardware,
    seed: int = 0,
    cache: BackboneCache | None = None,
    restarts: int = 1,
) -> Segmentation:
    """Segment uint8 [batch, 3, size, size]. To a video model, they are one video's frames."""
    if isinstance(model, VideoModel):
        return Segmentation.cat(segment_frames(model, images, hardware, seed, cache))
    outputs = backbone_outputs(model, images, hardware, cache)
    with inferring(model, hardware, seed):
        starts = torch.stack([model.initial_slots(len(images)) for _ in range(restarts)])
        return run_images(model, images, outputs, starts)


def segment_frames(
    model: Model,
    frames: Iterable[Tensor],
    hardware: Hardware,
    seed: int = 0,
    cache: BackboneCache | None = None,
    starts: Tensor | None = None,
    frame_step: int = 1,
) -> Iterator[Segmentation]:
    """Segment a video's uint8 [3, size, size] frames as they come, and yield a few at a time.

    Only one frame's state is kept, so a longer video needs no more memory. An image model starts
    each frame from the last one's slots. starts: for the first frame, [restart, 1, slot, width].
    """
    remaining, memory = iter(frames), None
    encoded = partial(backbone_outputs, model, hardware=hardware, cache=cache)
    while chunk := list(islice(remaining, STREAM_FRAMES)):
        images = torch.stack(chunk)
        outputs = encode_every(frame_step, images, encoded)
        with inferring(model, hardware, seed):
            starts = model.initial_slots(1)[None] if starts is None else starts
            if isinstance(model, VideoModel):
                features, keys = outputs
                memory = memory or Memory(starts[0], None)
                tracked = model.track(model.target(features)[None], keys[None], memory)
                memory = tracked.memory
                found = [_collect(images, features, tracked.masks[0], tracked.frames)]
            else:
                found = []
                for image, *own in zip(*(x.split(1) for x in (images, *outputs)), strict=True):
                    if model.merging is not None:
                        starts = model.carried(starts[0], model.encoder(model.target(own[0])))[None]
                    found.append(run_images(model, image, own, starts))
                    slots = found[-1].slots[None].to(hardware.device)
                    starts = remember(starts, slots, model.config.slots.memory)
        yield Segmentation.cat(found)


def label_maps(
    masks: Tensor, size: int | tuple[int, int], dtype: torch.dtype = torch.long
) -> Tensor:
    """Turn soft masks [batch, slot, patch] into slot ids [batch, height, width].

    Masks are upsampled bilinearly, and each pixel then takes its largest. This goes band by band,
    because all slots of a large photo would take gigabytes.
    """
    height, width = (size, size) if isinstance(size, int) else size
    _, slots, patches = masks.shape
    side = math.isqrt(patches)
    rows = torch.eye(side, dtype=masks.dtype, device=masks.device)
    row_weights = functional.interpolate(rows[None], height, mode="linear")[0].T
    ids = masks.new_empty(len(masks), height, width, dtype=dtype)
    band = math.ceil(BAND / (width * slots))
    for grids, own in zip(masks.detach().unflatten(-1, (side, side)), ids, strict=True):
        wide = functional.interpolate(grids, width, mode="linear").permute(1, 2, 0).flatten(1)
        for weights, part in zip(row_weights.split(band), own.split(band), strict=True):
            part.copy_((weights @ wide).view(-1, width, slots).max(dim=2).indices)
    return ids


class Transitions(NamedTuple):
    """The similarity target of one frame, and its prediction. Matrices are [patch, later patch]."""

    frames: Tensor  # uint8 [2, 3, size, size]: at t, and at t + k
    affinities: Tensor
    target: Tensor
    predicted: Tensor | None  # `None` for a model without the similarity loss


def transitions(model: VideoModel, clip: Tensor, time: int, hardware: Hardware) -> Transitions:
    """Show a video model a uint8 clip up to frame `time`, and ask it where each patch will go."""
    similarity = model.similarity_target
    later = time + similarity.offset
    if not 0 <= time < later < len(clip):
        raise CourseError(
            f"frames {time} and {later} are not both in this clip, which has 0 to {len(clip) - 1}"
        )
    features, keys = backbone_outputs(model, clip[: later + 1], hardware)
    with inferring(model, hardware):
        tracked = model.track(model.target(features)[None], keys[None])  # it never looks ahead
        cosines, predicted = similarity.affinities(keys[time:])[0].cpu(), None
        if (logits := tracked.predictions.get("similarity")) is not None:
            predicted = similarity.per_patch(logits[0, time].float().softmax(dim=-1)).cpu()
    target = transition_probabilities(cosines, similarity.temperature)
    return Transitions(clip[[time, later]], cosines, target, predicted)
