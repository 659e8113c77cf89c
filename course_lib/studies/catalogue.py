"""The comparisons of the lessons and the papers: variants of a recipe, each with its seeds.

A variant is written as on the command line: a recipe's name, and then settings. A stored table
names the exact recipe of each row, so a change here fails a test until `make studies` has been run.
"""

import shlex
from pathlib import Path
from typing import NamedTuple

from course_lib.errors import CourseError
from course_lib.training.recipes import get_recipe
from course_lib.training.recipes.config import Recipe
from course_lib.training.recipes.files import dotted, is_toml, read_toml

SEEDS = (0, 1, 2)


class Study(NamedTuple):
    """A question, and the variants whose scores answer it."""

    question: str
    short: dict[str, str]  # short enough for a CPU
    full: dict[str, str] | None = None  # at the paper's size, on the paper's data
    until_plateau: bool = False  # stop at the first variant that adds little perplexity
    seeds: tuple[int, ...] = SEEDS

    def recipes(self, full: bool = False) -> dict[str, Recipe]:
        """Make each variant's recipe."""
        words = {
            label: shlex.split(text)
            for label, text in ((self.full if full else self.short) or {}).items()
        }
        return {label: get_recipe(name, settings) for label, (name, *settings) in words.items()}


def study_in_file(file: str | Path) -> Study:
    """Read a recipe's TOML file that also has a table of `variants`, and perhaps a `question`."""
    base, content = read_toml(file)
    question, variants = content.pop("question", Path(file).stem), content.pop("variants", None)
    tables = variants.values() if isinstance(variants, dict) else []
    if not (tables and all(isinstance(table, dict) for table in tables)):
        raise CourseError(f"{file} needs a table for each variant, as in [variants.wider]")
    settings = {label: dotted(content) | dotted(table) for label, table in variants.items()}
    words = {label: [f"{k}={v}" for k, v in each.items()] for label, each in settings.items()}
    return Study(str(question), {label: shlex.join([base, *words[label]]) for label in words})


def get_study(name: str | Path) -> Study:
    """Look up a study, or read one from a TOML file."""
    if is_toml(name):
        return study_in_file(name)
    if (name := str(name)) not in STUDIES:
        raise CourseError(f"unknown study {name!r}; there are {', '.join(STUDIES)}")
    return STUDIES[name]


def varied(base: str, changes: dict[str, str]) -> dict[str, str]:
    """Add each variant's own settings to those that all share."""
    return {label: f"{base} {change}" for label, change in changes.items()}


SHORT = "steps=1000 data.train_scenes=3000 data.validation_scenes=300"
PIXELS = f"slots-mini {SHORT} data.scenes=things model.slots.count=8 evaluation.mask_size=224"
DINOSAUR = f"dinosaur-mini {SHORT}"
MLP_DECODER = (
    "model.decoder=mlp model.decoder.width=96 model.decoder.layers=2 "
    "model.decoder.position_frequency=2.5 model.slots.initial=learned"
)
TOP_DOWN = f"topdown-mini {SHORT} model.slots.iterations=3"  # as many as in the paper
THINGS = "things-study steps=1000 data.train_scenes=4000 data.validation_scenes=300"
ADAM = "optimiser.name=adam optimiser.learning_rate=0.003"  # as good as any in `time-to-score`
MOVING = "videosaur-mini steps=1000 data.train_scenes=250 data.validation_scenes=60"
LOOK_ALIKE = "moving-study steps=800 data.scenes=look-alike"
NO_SIMILARITY = "model.objectives.similarity=0"

ABLATION = "topdown-coco steps=200000"
MOVI_C = "videosaur-movi-c"

PATHWAY = {
    "no pathway": "model.top_down=none",
    "no pathway, 6 iterations": "model.top_down=none model.slots.iterations=6",
    "whole pathway": "",
}
SWITCHES = PATHWAY | {
    "without quantization": "model.top_down.quantize=false",
    "without the channel factor": "model.top_down.channel=false",
    "without the spatial factor": "model.top_down.spatial=false",
    "without the shift": "model.top_down.shift=false",
}
NO_REVIVAL = "model.top_down.revive_after=none"  # it would hide the plateau


def codes(*sizes: int) -> dict[str, str]:
    """Make a variant for each size of the codebook."""
    return {f"{size} codes": f"model.top_down.codes={size}" for size in sizes}


def temperatures(*values: float) -> dict[str, str]:
    """Make a variant for each temperature of the similarity target."""
    return {f"temperature {value}": f"model.objectives.temperature={value}" for value in values}


def backbone(name: str) -> str:
    """Write the settings that choose a backbone."""
    return f"model.encoder.name={name} model.image_size=224"


OFFSETS = {f"offset {k}": f"model.objectives.offset={k} data.clip_frames=4" for k in (1, 2, 3)}
RECONSTRUCTION = "model.objectives.reconstruction=1"

# The best settings of the search for where each paper's idea pays, which docs/results.md lists.
FRESH_SEEDS = (10, 11, 12, 13, 14)  # these chose no setting
BEADS = f"{TOP_DOWN} data.scenes=beads model.image_size=144 model.slots.detach_last=false"
NEUTRAL_PATHWAY = "model.top_down.start_neutral=true model.top_down.codes=512"
TRAFFIC = (  # a thing moves by exactly one of the 7 x 7 patches between the compared frames
    "videosaur-mini steps=1000 data.scenes=traffic data.train_scenes=400 data.clip_frames=4 "
    "model.image_size=112 model.slots.count=6 model.objectives.offset=2"
)
GAUSSIAN = "model.slots.initial=gaussian"
SIMILARITY_ALONE = "model.objectives.reconstruction=0 model.objectives.similarity=1"

STUDIES = {
    "features": Study(
        "What should slots read and reconstruct?",
        {"pixels": PIXELS, "features": f"{DINOSAUR} {MLP_DECODER}"},
    ),
    "optimiser": Study(
        "How far do Muon and Adam get in 1,000 steps?",
        varied(DINOSAUR, {"Muon at 0.005": "", "Adam at 0.003": ADAM}),
    ),
    "modulation": Study(
        "What does each part of the top-down pathway add?",
        varied(THINGS, SWITCHES),
        varied(ABLATION, SWITCHES),
    ),
    "iterations": Study(
        "Would more iterations do as well as the pathway?",
        varied(TOP_DOWN, PATHWAY),
        varied(ABLATION, PATHWAY),
    ),
    "beads": Study(
        "Does the pathway pay where classes share their parts?",
        varied(BEADS, PATHWAY | {"whole pathway": NEUTRAL_PATHWAY}),
        seeds=FRESH_SEEDS,
    ),
    "codebook": Study(
        "How much does the size of the codebook matter?",
        varied(THINGS, codes(8, 32, 128, 512)),
        varied(ABLATION, codes(128, 256, 512, 1024)),
    ),
    "doubling": Study(
        "From which size on do more codes go unused?",
        varied(f"{THINGS} {NO_REVIVAL}", codes(*(64 * 2**n for n in range(8)))),
        varied(
            f"topdown-coco steps=250000 {NO_REVIVAL}",
            codes(*(64 * 2**n for n in range(8))),
        ),
        until_plateau=True,
    ),
    "decoder": Study(
        "How much of its input may a small autoregressive decoder see?",
        varied(
            DINOSAUR,
            {f"{share:.0%} masked": f"model.decoder.input_masking={share}" for share in (0, 0.9)},
        ),
    ),
    "similarity": Study(
        "What does the similarity loss add to reconstruction?",
        varied(MOVING, {"reconstruction": NO_SIMILARITY, "reconstruction + similarity": ""}),
    ),
    "traffic": Study(
        "Does the similarity loss pay on scenes that were built for it?",
        varied(
            TRAFFIC,
            {
                "reconstruction, MLP decoder": f"{NO_SIMILARITY} {MLP_DECODER}",
                "reconstruction": f"{GAUSSIAN} {NO_SIMILARITY}",
                "similarity": f"{GAUSSIAN} {SIMILARITY_ALONE}",
            },
        ),
        seeds=FRESH_SEEDS,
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
        varied(
            MOVI_C,
            {
                "reconstruction": f"{NO_SIMILARITY} {RECONSTRUCTION}",
                "reconstruction + next frame": (
                    f"{NO_SIMILARITY} {RECONSTRUCTION} model.objectives.next_frame=1"
                ),
                "optical flow": f"{NO_SIMILARITY} model.objectives.flow=1",
                "similarity": "",
                "reconstruction + similarity": RECONSTRUCTION,
            },
        ),
    ),
    "temperature": Study(
        "How sharp should the similarity target be?",
        varied(LOOK_ALIKE, temperatures(0.01, 0.04, 0.25, 1)),
        varied(MOVI_C, temperatures(0.01, 0.075, 0.25, 1)),
    ),
    "offset": Study(
        "How far ahead should the similarity loss look?",
        varied(LOOK_ALIKE, OFFSETS),
        varied(MOVI_C, OFFSETS),
    ),
    "backbone": Study(
        "Whose features should a video model learn from?",
        varied(
            LOOK_ALIKE,
            {
                "DINO ViT-S/16": backbone("vit_small_patch16_224.dino"),
                "DINOv2 ViT-S/14": "",
            },
        ),
        varied(
            MOVI_C,
            {
                "MAE ViT-B/16": backbone("vit_base_patch16_224.mae"),
                "DINO ViT-B/16": backbone("vit_base_patch16_224.dino"),
                "DINOv2 ViT-B/14": backbone("vit_base_patch14_dinov2.lvd142m"),
                "DINO ViT-B/8": "",
            },
        ),
    ),
}
