"""The papers' models in miniature, which Muon trains from random weights in minutes."""

from dataclasses import replace

from course_lib.models.config import (
    AutoregressiveDecoderConfig,
    BroadcastDecoderConfig,
    CNNConfig,
    ImageModelConfig,
    MixerDecoderConfig,
    PredictorConfig,
    SlotsConfig,
    TopDownConfig,
    VideoModelConfig,
    ViTConfig,
)
from course_lib.training.recipes.config import (
    EvaluationConfig,
    ImageDataConfig,
    ImageEvaluationConfig,
    ImageRecipe,
    OptimiserConfig,
    VideoDataConfig,
    VideoRecipe,
)

DINO_SMALL = "vit_small_patch16_224.dino"
MUON = OptimiserConfig(
    name="muon",
    batch_size=16,
    learning_rate=5e-3,
    warmup_steps=200,
    half_life=None,
    hold=0.2,
    beta2=0.95,
    weight_decay=0.05,
)
SLOTS = SlotsConfig(count=8, width=64, mlp_width=128, detach_last=True)

SLOTS_MINI = ImageRecipe(
    name="slots-mini",
    steps=7000,
    data=ImageDataConfig(scenes="shapes", train_scenes=50_000),
    model=ImageModelConfig(
        image_size=32,
        encoder=CNNConfig(width=40, layers=3, kernel=3, stride=2),
        slots=replace(SLOTS, count=4, width=48, iterations=6, initial="learned"),
        top_down=None,
        decoder=BroadcastDecoderConfig(
            width=128, layers=3, upsamplings=0, kernel=1, block=4, position_scale=4.0
        ),
    ),
    optimiser=replace(MUON, hold=0.3, weight_decay=0.02),
    evaluation=ImageEvaluationConfig(mask_size=32),
)

DINOSAUR_MINI = ImageRecipe(
    name="dinosaur-mini",
    steps=7000,
    data=ImageDataConfig(scenes="things", train_scenes=5000),
    model=ImageModelConfig(
        encoder=ViTConfig(DINO_SMALL, components=60, hidden=128),
        slots=replace(SLOTS, iterations=5),
        top_down=None,
        decoder=AutoregressiveDecoderConfig(
            width=64, blocks=1, heads=1, positions=True, input_masking=0.9
        ),
    ),
    optimiser=replace(MUON, weight_decay=0.15),
    evaluation=ImageEvaluationConfig(mask_size=224),
)

TOPDOWN_MINI = replace(
    DINOSAUR_MINI,
    name="topdown-mini",
    steps=4000,
    model=replace(
        DINOSAUR_MINI.model,
        encoder=ViTConfig(DINO_SMALL, components=72, hidden=128),
        slots=replace(DINOSAUR_MINI.model.slots, count=7),
        top_down=TopDownConfig(codes=64),
    ),
    optimiser=replace(MUON, weight_decay=0.3),
)

VIDEOSAUR_MINI = VideoRecipe(
    name="videosaur-mini",
    steps=3000,
    data=VideoDataConfig(
        scenes="moving", train_scenes=800, validation_scenes=200, clip_frames=3, clip_stride=1
    ),
    model=VideoModelConfig(
        encoder=ViTConfig(DINO_SMALL, components=72, hidden=128),
        slots=replace(SLOTS, initial="learned"),
        later_iterations=1,  # with more, `detach_last` would give the predictor a false gradient
        predictor=PredictorConfig(heads=2),
        decoder=MixerDecoderConfig(blocks=1, heads=2, width=128, layers=2, position_frequency=2.5),
    ),
    optimiser=replace(MUON, batch_size=8, learning_rate=2.5e-3, warmup_steps=300, hold=0.3),
    evaluation=EvaluationConfig(masks="slot_attention", mask_size=224),
)
