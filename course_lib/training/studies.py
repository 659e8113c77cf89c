"""The comparisons behind the lessons' claims: variants of short recipes, each with three seeds.

A stored table names the exact recipe of each row, so a change here fails a test until
`make studies` has been run again.
"""

from typing import NamedTuple

from course_lib.training.recipe import Recipe
from course_lib.training.recipes import CLIPS_QUICK, SHAPES_QUICK, THINGS_STUDY
from course_lib.training.settings import override

SEEDS = (0, 1, 2)


class Study(NamedTuple):
    question: str
    variants: dict[str, Recipe]


def varied(recipe: Recipe, changes: dict[str, str]) -> dict[str, Recipe]:
    return {label: override(recipe, change) for label, change in changes.items()}


SHORT = "steps=1000 data.train_scenes=4000 data.validation_scenes=300"
THINGS = override(THINGS_STUDY, SHORT)
PIXELS = override(
    SHAPES_QUICK, f"{SHORT} data.scenes=things model.slots.count=6 evaluation.mask_size=224"
)
DINOSAUR = override(
    THINGS,
    "model.top_down=none model.decoder=mlp model.decoder.width=96 model.decoder.layers=2 "
    "model.decoder.position_frequency=2.5 evaluation.masks=slot_attention "
    "optimiser.update_rate=0.1",
)
START = "model.slots.kmeans.key_positions=0.7 model.slots.kmeans.value_positions=0.7"
LOOK_ALIKE = override(CLIPS_QUICK, "steps=800 data.scenes=look-alike")
NO_SIMILARITY = "model.objectives.similarity=0"

STUDIES = {
    "features": Study(
        "What should slots read and rebuild?",
        {"pixels": PIXELS}
        | varied(
            DINOSAUR,
            {"features": START, "features, no k-means start": "model.slots.kmeans=none"},
        ),
    ),
    "modulation": Study(
        "What does each part of the top-down pathway add?",
        varied(
            THINGS,
            {
                "no pathway": "model.top_down=none",
                "no pathway, 6 iterations": "model.top_down=none model.slots.iterations=6",
                "whole pathway": "",
                "without quantization": "model.top_down.quantize=false",
                "without the channel factor": "model.top_down.channel=false",
                "without the spatial factor": "model.top_down.spatial=false",
                "without the shift": "model.top_down.shift=false",
            },
        ),
    ),
    "decoder": Study(
        "How much of its input may a small autoregressive decoder see?",
        varied(
            THINGS,
            {f"{share:.0%} hidden": f"model.decoder.input_masking={share}" for share in (0, 0.9)},
        ),
    ),
    "objectives": Study(
        "Which loss separates things that look alike?",
        varied(
            LOOK_ALIKE,
            {
                "reconstruction": NO_SIMILARITY,
                "+ next frame": f"{NO_SIMILARITY} model.objectives.next_frame=1",
                "+ true flow": f"{NO_SIMILARITY} model.objectives.flow=10",
                "+ similarity": "",
                "+ similarity, no motion cue": "model.motion_cue=false",
            },
        ),
    ),
}
