"""The recipes of the two papers. `docs/differences.md` says which reading of them this is."""

from dataclasses import replace

from course_lib.models.config import (
    BroadcastDecoderConfig,
    CNNConfig,
    ImageModelConfig,
    MixerDecoderConfig,
    ObjectivesConfig,
    SlotsConfig,
    TopDownConfig,
    VideoModelConfig,
)
from course_lib.training.recipes.config import (
    EvaluationConfig,
    ImageDataConfig,
    ImageEvaluationConfig,
    ImageRecipe,
    OptimiserConfig,
    Recipe,
    VideoDataConfig,
    VideoRecipe,
)

TOPDOWN_COCO = ImageRecipe(
    name="topdown-coco", steps=500_000, data=ImageDataConfig(flip=True, antialias=False)
)

TOPDOWN_VOC = ImageRecipe(
    name="topdown-voc",
    steps=250_000,
    data=ImageDataConfig(crop="random", flip=True, antialias=False),
    model=ImageModelConfig(slots=SlotsConfig(count=6)),
)


def topdown_movi(letter: str, slots: int) -> ImageRecipe:
    """Make the top-down paper's recipe for MOVi-C or MOVi-E."""
    return ImageRecipe(
        name=f"topdown-movi-{letter}",
        steps=500_000,
        data=ImageDataConfig(antialias=False),
        model=ImageModelConfig(
            slots=SlotsConfig(count=slots, width=128, mlp_width=512),
            top_down=TopDownConfig(codes=128),
        ),
        evaluation=ImageEvaluationConfig(mask_size=128),
    )


TOPDOWN_CLEVR6 = ImageRecipe(
    name="topdown-clevr6",
    steps=500_000,
    data=ImageDataConfig(antialias=False, cache=False),  # there is no backbone to save
    model=ImageModelConfig(
        image_size=128,
        encoder=CNNConfig(),
        slots=SlotsConfig(width=64, mlp_width=128),
        top_down=TopDownConfig(codes=128),
        decoder=BroadcastDecoderConfig(),
    ),
    optimiser=OptimiserConfig(decay_from_start=True, clip_norm=None),
    evaluation=ImageEvaluationConfig(mask_size=128),
)


def and_its_baseline(recipe: ImageRecipe, baseline: str = "dinosaur") -> list[Recipe]:
    """List a top-down recipe, and the same without the pathway."""
    name, model = recipe.name.replace("topdown", baseline), replace(recipe.model, top_down=None)
    return [recipe, replace(recipe, name=name, model=model)]


VIDEOSAUR_YTVIS = VideoRecipe(
    name="videosaur-ytvis",
    steps=100_000,
    data=VideoDataConfig(crop="random", flip=True, antialias=False),
    model=VideoModelConfig(as_released=True),
    optimiser=OptimiserConfig(batch_size=128, warmup_steps=2500, half_life=97_500, clip_norm=0.05),
    evaluation=EvaluationConfig(mask_size=224),
)


def videosaur_movi(letter: str, slots: int) -> VideoRecipe:
    """Make VideoSAUR's recipe for MOVi-C or MOVi-E."""
    ytvis = VIDEOSAUR_YTVIS.model
    return replace(
        VIDEOSAUR_YTVIS,
        name=f"videosaur-movi-{letter}",
        data=replace(VIDEOSAUR_YTVIS.data, crop="centre", cache=False),  # it would take 1.1 TB
        model=replace(
            ytvis,
            encoder=replace(ytvis.encoder, name="vit_base_patch8_224.dino"),
            slots=replace(ytvis.slots, count=slots, width=128, initial_scale=128**-0.5),
            decoder=MixerDecoderConfig(blocks=2, layers=4),
            objectives=ObjectivesConfig(reconstruction=0.0, temperature=0.075),
        ),
    )


PAPER_RECIPES = [
    *and_its_baseline(TOPDOWN_COCO),
    *and_its_baseline(TOPDOWN_VOC),
    *and_its_baseline(topdown_movi("c", 11)),
    *and_its_baseline(topdown_movi("e", 24)),
    *and_its_baseline(TOPDOWN_CLEVR6, "slots"),
    videosaur_movi("c", 11),
    videosaur_movi("e", 15),
    VIDEOSAUR_YTVIS,
]
METHODS = {
    "topdown": "Self-modulating slot attention",
    "dinosaur": "DINOSAUR",
    "slots": "Slot Attention",
    "videosaur": "VideoSAUR",
}
DATASETS = {
    "coco": "COCO",
    "voc": "VOC",
    "movi-c": "MOVi-C",
    "movi-e": "MOVi-E",
    "clevr6": "CLEVR6",
    "ytvis": "YouTube-VIS",
}
CACHES = {"coco": "71 GB", "movi-c": "26 GB", "movi-e": "26 GB"}  # views x 196 x 768 x 2 bytes


def dataset_of(recipe: Recipe) -> str:
    """Name a paper's recipe's dataset, as `course download` does."""
    return recipe.name.partition("-")[2]


def describe(recipe: Recipe) -> tuple[str, str]:
    """Say what a paper's recipe is, and what it costs."""
    method, dataset = METHODS[recipe.name.partition("-")[0]], dataset_of(recipe)
    cache = CACHES.get(dataset) if recipe.medium == "image" else None
    size = f"{recipe.steps:,} steps of {recipe.optimiser.batch_size}"
    cost = f"{size}, for a GPU, where it has not been timed"
    cost += f"; a cache of {cache}." if cache else "."
    return f"{method}, as published for {DATASETS[dataset]}.", cost
