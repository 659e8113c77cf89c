"""VideoSAUR: the image model's grouping, run through time, and trained to predict motion."""

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from course_lib import extras
from course_lib.models.config import VideoModelConfig
from course_lib.models.grouping import GroupingOutput
from course_lib.models.released import match_released_code
from course_lib.models.slot_model import SlotModel
from course_lib.nn import SimilarityTarget, SlotPredictor, similarity_loss


class Memory(NamedTuple):
    """All that a video's later frames need of the earlier ones."""

    slots: Tensor  # [batch, slot, width]: the next frame's initial slots
    keys: Tensor | None  # [batch, 1, patch, width]: the last frame's; `None` before the first


class TrackingOutput(NamedTuple):
    """Each frame's slots, and what the decoder makes of them."""

    frames: list[GroupingOutput]
    masks: Tensor  # [batch, time, slot, patch], from the decoder
    predictions: dict[str, Tensor]  # [batch, time, patch, ...] for each objective
    memory: Memory
    inputs: Tensor  # [batch, time, patch, width], from the encoder


class VideoOutput(NamedTuple):
    """The tracked slots and the losses of a batch of clips."""

    tracked: TrackingOutput
    losses: dict[str, Tensor]  # weighted: the objective is their sum

    @property
    def bottom_up_slots(self) -> Tensor:
        """All slots of the first passes, [batch * time * slot, width], for the quantizer."""
        slots = [frame.bottom_up.slots for frame in self.tracked.frames]
        return torch.stack(slots, dim=1).flatten(0, 2)


class VideoModel(SlotModel):
    """Tracks objects with slots, from the backbone's features and its own attention keys.

    Features, keys and flow are all [batch, time, patch, ...].
    """

    config_class: ClassVar[type] = VideoModelConfig
    config: VideoModelConfig

    def __init__(self, config: VideoModelConfig) -> None:
        super().__init__(config)
        self.predictor = self.build_predictor()
        mixing = config.channel_mixing
        self.augment = extras.ChannelMixing(mixing) if mixing else nn.Identity()
        self.motion_cue = extras.MotionCue(self.backbone.side) if config.motion_cue else None
        self.similarity_target = self.build_similarity_target()
        widths = {
            "reconstruction": self.target_width,
            "next_frame": self.target_width,
            "flow": 2,
            "similarity": self.similarity_target.width,
        }
        self.head_widths = {
            name: size for name, size in widths.items() if getattr(config.objectives, name)
        }
        self.decoder = self.build_decoder(sum(self.head_widths.values()))
        if config.as_released:
            match_released_code(self.predictor, self.decoder)

    def forward(self, features: Tensor, keys: Tensor, flow: Tensor | None = None) -> VideoOutput:
        """Equation 1, with means in place of its sum. Flow is in patches a frame."""
        objectives, target = self.config.objectives, self.augment(self.target(features))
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
            logits = predicted["similarity"][:, :-offset]
            losses["similarity"] = similarity_loss(logits, self.similarity_target(keys))
        losses = {name: getattr(objectives, name) * loss for name, loss in losses.items()}

        last = tracked.frames[-1].final.attention
        losses |= self.teaching(target[:, -1], tracked.inputs[:, -1], last)
        if quantized := [frame.quantized.loss for frame in tracked.frames if frame.quantized]:
            losses["quantization"] = torch.stack(quantized).mean()
        return VideoOutput(tracked, losses)

    def track(self, target: Tensor, keys: Tensor, memory: Memory | None = None) -> TrackingOutput:
        """Correct the slots on each frame, predict the next frame's start, and decode them all.

        Training and inference both run this. To go on with a video, pass the `memory` so far.
        """
        slots, keys_before = memory or (self.initial_slots(len(target)), None)
        cued = target if self.motion_cue is None else self.motion_cue(target, keys, keys_before)
        inputs = self.encoder(cued)
        frames: list[GroupingOutput] = []
        for frame in inputs.unbind(dim=1):
            is_first = keys_before is None and not frames
            iterations = None if is_first else self.config.later_iterations
            slots = self.carried(slots, frame)
            frames.append(self.grouping(frame, slots, iterations))
            predicted = self.predictor(frames[-1].final.slots).to(slots.dtype)
            slots = extras.remember(slots, predicted, self.config.slots.memory)

        corrected = torch.stack([frame.final.slots for frame in frames], dim=1)
        decoded = self.decoder(corrected.flatten(0, 1), target.flatten(0, 1))
        outputs, masks = (part.unflatten(0, target.shape[:2]) for part in decoded)
        parts = outputs.split(list(self.head_widths.values()), dim=-1)
        predictions = dict(zip(self.head_widths, parts, strict=True))
        return TrackingOutput(frames, masks, predictions, Memory(slots, keys[:, -1:]), inputs)

    def parameter_groups(self, update_rate: float) -> list[dict[str, Any]]:
        """List the "params" that learn at "lr_scale" times the rate. All others take the rate."""
        predictor = {"params": self.predictor.parameters(), "lr_scale": update_rate}
        return [*super().parameter_groups(update_rate), predictor]

    def build_encoder(self, in_width: int) -> nn.Module:
        """Build the trained layers from [..., patch, in_width] to the slots' width."""
        cue_width = extras.MotionCue.width if self.config.motion_cue else 0
        return super().build_encoder(in_width + cue_width)

    def build_predictor(self) -> nn.Module:
        """Build the module that turns one frame's slots into the next frame's initial ones."""
        if (settings := self.config.predictor) is None:
            return nn.Identity()
        predictor = SlotPredictor(self.config.slots.width, settings.heads)
        if settings.start_neutral:
            extras.neutralise_predictor(predictor)
        return predictor

    def build_similarity_target(self) -> SimilarityTarget:
        """Build the module that turns keys into the target of the similarity loss."""
        objectives = self.config.objectives
        sizes = (self.backbone.side, objectives.offset, objectives.temperature)
        if objectives.centre_keys or objectives.radius:
            return extras.MoveTarget(
                *sizes, objectives.centre_keys, objectives.radius, self.motion_cue
            )
        return SimilarityTarget(*sizes)
