"""The named recipes: small ones for a CPU or a modest GPU, and those of the two papers."""

from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from course_lib.errors import CourseError
from course_lib.models.config import (
    AutoregressiveDecoderConfig,
    CNNConfig,
    ImageModelConfig,
    KMeansConfig,
    MergingConfig,
    MixerDecoderConfig,
    MLPDecoderConfig,
    ObjectivesConfig,
    PredictorConfig,
    SlotsConfig,
    TopDownConfig,
    VideoModelConfig,
    ViTConfig,
)
from course_lib.settings import Overrides, override
from course_lib.training.recipes.config import (
    EvaluationConfig,
    ImageDataConfig,
    ImageEvaluationConfig,
    ImageRecipe,
    OptimiserConfig,
    Recipe,
    VideoDataConfig,
    VideoRecipe,
    with_own_settings,
)
from course_lib.training.recipes.files import dotted, is_toml, read_toml
from course_lib.training.recipes.mini import DINOSAUR_MINI, SLOTS_MINI, TOPDOWN_MINI, VIDEOSAUR_MINI
from course_lib.training.recipes.papers import PAPER_RECIPES, describe
from course_lib.training.recipes.small_gpu import TOPDOWN_T4, VIDEOSAUR_T4

GPU_RECIPES: list[Recipe] = [*PAPER_RECIPES, TOPDOWN_T4, VIDEOSAUR_T4]
SMALL_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
SHORT_RUN = OptimiserConfig(
    batch_size=16,
    learning_rate=3e-3,
    warmup_steps=150,
    half_life=None,
    beta2=0.95,
)

SHAPES_QUICK = ImageRecipe(
    name="shapes-quick",
    steps=3000,
    data=ImageDataConfig(scenes="shapes", train_scenes=20_000),
    model=ImageModelConfig(
        image_size=32,
        encoder=CNNConfig(width=32, layers=1, kernel=1, positions=False),
        slots=SlotsConfig(
            count=10,
            width=40,
            mlp_width=64,
            kmeans=KMeansConfig(
                sharpness=2.5,
                position_channels=16,
                position_frequency=5.0,
                key_positions=0.0,
                value_positions=1.0,
            ),
        ),
        top_down=None,
        decoder=MLPDecoderConfig(width=24, layers=2, position_frequency=4.0),
    ),
    optimiser=replace(SHORT_RUN, update_rate=0.1),
    evaluation=ImageEvaluationConfig(masks="slot_attention", mask_size=32),
)

THINGS_STUDY = ImageRecipe(
    name="things-study",
    steps=3000,
    data=ImageDataConfig(scenes="things"),
    model=ImageModelConfig(
        image_size=196,
        encoder=ViTConfig(SMALL_BACKBONE, components=64, hidden=128),
        slots=SlotsConfig(
            count=6, width=96, mlp_width=128, detach_last=True, kmeans=KMeansConfig()
        ),
        top_down=TopDownConfig(codes=128, ema_decay=0.97, start_neutral=True),
        decoder=AutoregressiveDecoderConfig(
            width=64, blocks=1, heads=2, positions=True, input_masking=0.9
        ),
    ),
    optimiser=replace(SHORT_RUN, update_rate=0.03),
    evaluation=ImageEvaluationConfig(mask_size=224),
)

MOVING_STUDY = VideoRecipe(
    name="moving-study",
    steps=3500,
    data=VideoDataConfig(
        scenes="moving", train_scenes=400, validation_scenes=200, clip_frames=3, clip_stride=1
    ),
    model=VideoModelConfig(
        image_size=196,
        encoder=ViTConfig(SMALL_BACKBONE, components=32, hidden=128, residual=True),
        slots=SlotsConfig(
            count=6,
            width=64,
            mlp_width=128,
            test_iterations=7,
            detach_last=True,
            kmeans=KMeansConfig(sharpness=2.0, key_positions=0.7),
        ),
        predictor=PredictorConfig(heads=2, start_neutral=True),
        decoder=MixerDecoderConfig(blocks=1, heads=2, width=128, layers=2, position_frequency=2.5),
        objectives=ObjectivesConfig(similarity=1.0, temperature=0.04, centre_keys=True, radius=2),
        motion_cue=True,
        channel_mixing=1.0,
    ),
    optimiser=replace(SHORT_RUN, batch_size=10, warmup_steps=100, update_rate=0.03),
    evaluation=EvaluationConfig(masks="slot_attention", mask_size=224),
)

# For real pictures. With registers, DINOv2 has no stray patches that hold the whole image.
REAL_FEATURES = ViTConfig(
    "vit_small_patch14_reg4_dinov2.lvd142m",
    keys=True,
    components=64,
    smoothing=0.2,
    hidden=128,
    residual=True,
)

PHOTOS_QUICK = ImageRecipe(
    name="photos-quick",
    steps=2000,
    data=ImageDataConfig(scenes="things", train_scenes=2500, split_validation=True),
    model=ImageModelConfig(
        image_size=196,
        encoder=REAL_FEATURES,
        slots=SlotsConfig(
            count=7,
            width=96,
            mlp_width=128,
            iterations=2,
            kmeans=KMeansConfig(key_positions=1.5, value_positions=0.7),
            merging=MergingConfig(),
            memory=0.9,
        ),
        top_down=TopDownConfig(codes=64, ema_decay=0.97, start_neutral=True),
        decoder=MLPDecoderConfig(width=64, layers=2, position_frequency=2.5),
    ),
    optimiser=replace(SHORT_RUN, batch_size=8, learning_rate=2e-3),
    evaluation=ImageEvaluationConfig("slot_attention", follow_edges=True, image_size=280),
)

CLIPS_QUICK = VideoRecipe(
    name="clips-quick",
    steps=600,
    data=MOVING_STUDY.data,
    model=VideoModelConfig(
        image_size=196,
        encoder=replace(REAL_FEATURES, smoothing=0.3),
        slots=SlotsConfig(
            count=6,
            width=96,
            mlp_width=128,
            iterations=1,
            kmeans=KMeansConfig(sharpness=2.0, key_positions=0.0, value_positions=0.0),
            merging=MergingConfig(nearness=0.0),
            memory=0.98,
        ),
        later_iterations=1,
        predictor=MOVING_STUDY.model.predictor,
        decoder=MixerDecoderConfig(blocks=1, heads=2, width=64, layers=2, position_frequency=2.5),
        objectives=replace(MOVING_STUDY.model.objectives, similarity=0.1),
    ),
    optimiser=replace(SHORT_RUN, batch_size=4, learning_rate=1e-3, update_rate=0.03),
    evaluation=EvaluationConfig(
        "slot_attention", mask_size=224, follow_edges=True, image_size=280, frame_step=2
    ),
)


class Entry(NamedTuple):
    """A recipe, with what `course recipes` says of it."""

    recipe: Recipe
    summary: str
    cost: str


CATALOGUE = {
    entry.recipe.name: entry
    for entry in (
        Entry(
            SLOTS_MINI,
            "Slot Attention from random weights, on the pixels of generated shapes.",
            "About 6 minutes on one CPU core; a cache of 0.3 GB.",
        ),
        Entry(
            DINOSAUR_MINI,
            "DINOSAUR from random weights, on generated things.",
            "On one CPU core without bf16, 14 minutes to encode and 9 to train; a cache of 0.8 GB.",
        ),
        Entry(
            TOPDOWN_MINI,
            "The top-down model from random weights, on generated things.",
            "With the cache of dinosaur-mini, about 6 minutes on one CPU core.",
        ),
        Entry(
            VIDEOSAUR_MINI,
            "VideoSAUR from random weights, on generated moving things.",
            "On one CPU core without bf16, 19 minutes to encode and 8 to train; a cache of 1.9 GB.",
        ),
        Entry(
            SHAPES_QUICK,
            "Slot Attention on the pixels of generated shapes.",
            "2 to 3 minutes on two CPU cores; a cache of 0.1 GB.",
        ),
        Entry(
            PHOTOS_QUICK,
            "A small top-down model whose slots start from regions, for photos.",
            "Under 8 minutes on two CPU cores for 2,500 photos; a cache of 0.15 GB per 1,000.",
        ),
        Entry(
            THINGS_STUDY,
            "A small top-down model that starts as k-means, on generated things.",
            "Under 5 minutes on one CPU core; a cache of 0.6 GB.",
        ),
        Entry(
            CLIPS_QUICK,
            "A small VideoSAUR whose slots start from regions, for real videos.",
            "About 7 minutes on one CPU core for 500 frames; a cache of 0.3 GB per 1,000.",
        ),
        Entry(
            MOVING_STUDY,
            "A small VideoSAUR that starts as k-means, on generated moving things.",
            "Under 8 minutes on two CPU cores; a cache of 1 GB.",
        ),
        Entry(
            TOPDOWN_T4,
            "A mid-sized top-down model from random weights, for VOC or other photos.",
            "Sized for an hour on a T4, where it has not been run; for VOC, a cache of 4.2 GB.",
        ),
        Entry(
            VIDEOSAUR_T4,
            "A mid-sized VideoSAUR from random weights, for DAVIS or other videos.",
            "Sized for an hour on a T4, where it has not been run; for DAVIS, a cache of 1.1 GB.",
        ),
        *(Entry(recipe, *describe(recipe)) for recipe in PAPER_RECIPES),
    )
}


def get_recipe(name: str | Path, overrides: Overrides = (), build: object = None) -> Recipe:
    """Look up a recipe or read a TOML file, and change some settings, such as `{"steps": 100}`.

    build: a model class with settings of its own, which the recipe then has too.
    """
    name, in_file = read_toml(name) if is_toml(name) else (str(name), {})
    if "variants" in in_file:
        raise CourseError("this file has variants, so it is a study: run it with `course study`")
    if name not in CATALOGUE:
        close = get_close_matches(name, CATALOGUE, n=1)
        hint = f"did you mean {close[0]}?" if close else f"there are {', '.join(CATALOGUE)}"
        raise CourseError(f"unknown recipe {name!r}; {hint}")
    recipe = with_own_settings(CATALOGUE[name].recipe, build)
    recipe = override(override(recipe, dotted(in_file)), overrides)
    recipe.check()
    return recipe
