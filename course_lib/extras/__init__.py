"""Aids that neither paper has, with which a run of a few minutes on a CPU finds objects.

The papers' recipes leave them all off. `docs/differences.md` gives the reason for each.
"""

from course_lib.extras.backbones import FrozenGrid
from course_lib.extras.edges import follow_edges
from course_lib.extras.features import ChannelMixing, PrincipalComponents, Smoothing, stop_at_keys
from course_lib.extras.frame_step import encode_every
from course_lib.extras.heads import MultiHeadSlotAttention
from course_lib.extras.kmeans_start import (
    KMeansSlotAttention,
    ResidualProjection,
    neutralise_modulator,
    neutralise_predictor,
    slowed_update,
)
from course_lib.extras.merging import MergedSlots, Merging, merge, remember
from course_lib.extras.motion import MotionCue, Moves, MoveTarget
from course_lib.extras.restarts import consensus
from course_lib.extras.trained_blocks import TappedViT, TrainedBlocks
