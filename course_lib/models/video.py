"""VideoSAUR: the image model's grouping, run through time, and trained to predict motion."""

from dataclasses import asdict
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from course_lib.models.config import MLP, VideoModelConfig
from course_lib.models.grouping import Grouped
from course_lib.models.slot_model import SlotModel
from course_lib.nn.backbone import FrozenViT
from course_lib.nn.channel_mixing import mix_channels
from course_lib.nn.mixer_decoder import MixerDecoder
from course_lib.nn.mlp_decoder import MLPDecoder
from course_lib.nn.motion_cue import MotionCue
from course_lib.nn.predictor import SlotPredictor
from course_lib.nn.similarity import Moves, affinities, similarity_loss, transition_probabilities


class Memory(NamedTuple):
    """All that a video's later frames need of the earlier ones."""

    slots: Tensor  # [batch, slot, width]: where the next frame's start
    keys: Tensor | None  # [batch, 1, patch, width]: the last frame's, if there was one


class Tracked(NamedTuple):
    frames: list[Grouped]
    masks: Tensor  # [batch, time, slot, patch], from the decoder
    predictions: dict[str, Tensor]  # [batch, time, patch, ...] for each objective
    memory: Memory
    cosines: Tensor | None  # the motion cue's affinities


class VideoOutput(NamedTuple):
    tracked: Tracked
    losses: dict[str, Tensor]  # weighted: the objective is their sum

    @property
    def bottom_up_slots(self) -> Tensor:
        slots = [frame.bottom_up.slots for frame in self.tracked.frames]
        return torch.stack(slots, dim=1).flatten(0, 2)


class VideoModel(SlotModel):
    """Features, keys and flow are all [batch, time, patch, ...]."""

    backbone: FrozenViT

    def __init__(self, config: VideoModelConfig) -> None:
        super().__init__(config, MotionCue.width if config.motion_cue else 0)
        self.config = config
        objectives, width, side = config.objectives, config.slots.width, self.backbone.side
        predictor = config.predictor
        self.predictor = SlotPredictor(width, **asdict(predictor)) if predictor else None
        self.motion_cue = MotionCue(side) if config.motion_cue else None
        self.moves = Moves(side, objectives.radius) if objectives.radius else None

        widths = {
            "reconstruction": self.target_width,
            "next_frame": self.target_width,
            "flow": 2,
            "similarity": side**2 if self.moves is None else self.moves.count,
        }
        self.heads = {name: size for name, size in widths.items() if getattr(objectives, name)}
        decoder = MLPDecoder if isinstance(config.decoder, MLP) else MixerDecoder
        self.decoder = decoder(width, sum(self.heads.values()), side, **asdict(config.decoder))

    def track(self, target: Tensor, keys: Tensor, memory: Memory | None = None) -> Tracked:
        """To go on with a video, pass the `memory` of its frames so far."""
        slots, keys_before = memory or (None, None)
        cosines = None
        if self.motion_cue is not None:
            cue, cosines = self.motion_cue(keys, keys_before)
            target = torch.cat([target, cue], dim=-1)
        frames: list[Grouped] = []
        later_iterations = self.config.later_iterations
        for inputs in self.encoder(target).unbind(dim=1):
            is_first = keys_before is None and not frames
            slots = self.initial_slots(len(inputs)) if slots is None else slots
            frames.append(self.grouping(inputs, slots, None if is_first else later_iterations))
            corrected = frames[-1].final.slots
            slots = corrected if self.predictor is None else self.predictor(corrected)
            slots = slots.to(corrected.dtype)  # torch's fast path for inference returns bf16
        assert slots is not None

        corrected = torch.stack([frame.final.slots for frame in frames], dim=1)
        decoded = self.decoder(corrected.flatten(0, 1))
        outputs, masks = (part.unflatten(0, target.shape[:2]) for part in decoded)
        parts = outputs.split(list(self.heads.values()), dim=-1)
        predictions = dict(zip(self.heads, parts, strict=True))
        return Tracked(frames, masks, predictions, Memory(slots, keys[:, -1:]), cosines)

    def transitions(self, keys: Tensor, cosines: Tensor | None = None) -> Tensor:
        """The similarity target, [batch, time - offset, patch, later patch].

        cosines: the motion cue's, which are used again if they are the right ones.
        """
        objectives = self.config.objectives
        if cosines is None or objectives.offset != 1 or not objectives.centre_keys:
            cosines = affinities(keys, objectives.offset, objectives.centre_keys)
        return transition_probabilities(cosines, objectives.temperature)

    def forward(self, features: Tensor, keys: Tensor, flow: Tensor | None = None) -> VideoOutput:
        """Equation 1, with means in place of its sum. Flow is in patches a frame."""
        objectives, target = self.config.objectives, self.target(features)
        if self.training and self.config.channel_mixing:
            target = mix_channels(target, self.config.channel_mixing)
        tracked = self.track(target, keys)
        predicted, offset = tracked.predictions, objectives.offset

        losses = {}
        if objectives.reconstruction:
            losses["reconstruction"] = functional.mse_loss(predicted["reconstruction"], target)
        if objectives.next_frame:
            early, late = predicted["next_frame"][:, :-offset], target[:, offset:]
            losses["next_frame"] = functional.mse_loss(early, late)
        if objectives.flow:
            assert flow is not None, "the flow objective needs flow"
            losses["flow"] = functional.mse_loss(predicted["flow"], flow)
        if objectives.similarity:
            goal = self.transitions(keys, tracked.cosines)
            goal = goal if self.moves is None else self.moves.pool(goal)
            losses["similarity"] = similarity_loss(predicted["similarity"][:, :-offset], goal)
        losses = {name: getattr(objectives, name) * loss for name, loss in losses.items()}

        if quantized := [frame.quantized.loss for frame in tracked.frames if frame.quantized]:
            losses["quantization"] = torch.stack(quantized).mean()
        return VideoOutput(tracked, losses)
