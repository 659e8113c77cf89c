"""Turns a checkpoint of VideoSAUR's released code into a run, and executes nothing from it."""

import pickle
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from course_lib.errors import CourseError
from course_lib.training.hardware import Hardware
from course_lib.training.loading import Model, build_model, load_weights, model_record
from course_lib.training.recipes.config import Recipe, VideoRecipe
from course_lib.training.run_folder import WEIGHTS, RunFolder

BACKBONE = "encoder.module.backbone.model."
# Each rule rewrites the start of a name, and all are applied in this order.
RENAMED = {
    r"initializer\.log_std": "initial_slots.log_scale",
    r"initializer": "initial_slots",
    r"encoder\.module\.output_transform\.layers": "encoder",
    r"processor\.module\.corrector": "grouping.slot_attention",
    r"(grouping\.slot_attention)\.norm_features": r"\1.norm_inputs",
    r"processor\.module\.predictor\.blocks\.0": "predictor",
    r"(predictor\.self_attn)\.qkv\.(\w+)": r"\1.in_proj_\2",
    r"decoder\.module": "decoder",
    r"decoder\.pos_emb": "decoder.positions",
    r"decoder\.norm_memory": "decoder.norm_slots",
    r"decoder\.norm_q": "decoder.norm_tokens",
    r"decoder\.norm_k": "decoder.norm_keys",
    r"decoder\.renderer\.layers": "decoder.renderer",
    r"decoder\.allocator\.blocks": "decoder.allocator",
    r"(decoder\.allocator\.\d+)\.norm1": r"\1.norm",
    r"(decoder\.allocator\.\d+)\.norm2": r"\1.mlp.0",
    r"(decoder\.allocator\.\d+)\.linear1": r"\1.mlp.1",
    r"(decoder\.allocator\.\d+)\.linear2": r"\1.mlp.3",
    r"(decoder\.allocator\.\d+)\.self_attn": r"\1.attention",
    r"(.*\.attention)\.out_proj": r"\1.to_output",
    r"(.*)\.to_q": r"\1.to_query",
    r"(.*)\.to_k": r"\1.to_key",
    r"(.*)\.to_v": r"\1.to_value",
}
CANCELLED = ("to_key.bias", "norm_keys.bias")  # they shift every slot's logit alike


class Ignored:
    """Stands in for every class and function that a pickle names, beyond torch's own few."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read_checkpoint(file: Path) -> tuple[dict[str, Tensor], int]:
    """Read a Lightning checkpoint or a safetensors file: its weights, and its step or 0."""
    try:
        if file.suffix == ".safetensors":
            return load_file(file), 0
        names = torch.serialization.get_unsafe_globals_in_checkpoint(file)
        with torch.serialization.safe_globals([(Ignored, name) for name in names]):
            content: Any = torch.load(file, "cpu", weights_only=True)
        weights = {name: x for name, x in content["state_dict"].items() if torch.is_tensor(x)}
        return weights, int(content.get("global_step", 0))
    except (pickle.UnpicklingError, SafetensorError, RuntimeError, ValueError) as error:
        reason = str(error).split("WeightsUnpickler error:")[-1].strip().partition("\n")[0]
        raise CourseError(f"cannot read {file} as a checkpoint: {reason}") from error
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise CourseError(f"{file} is no Lightning checkpoint: it has no state_dict") from error


def converted(theirs: dict[str, Tensor], model: Model) -> dict[str, Tensor]:
    """Give the trained weights the library's names and shapes."""
    ours: dict[str, Tensor] = {}
    last = len(list(model.get_submodule("decoder.renderer").children())) - 1
    rules = RENAMED | {r"decoder\.output_transform": f"decoder.renderer.{last}"}
    for name, weight in theirs.items():
        if name.startswith(BACKBONE):
            continue
        for pattern, replacement in rules.items():
            name = re.sub(rf"^{pattern}\b", replacement, name)
        if ".qkv." in name:
            layers = ("to_query", "to_key", "to_value")
            parts = zip(layers, weight.chunk(3), strict=True)
            ours |= {name.replace("qkv", layer): part for layer, part in parts}
        else:
            ours[name] = weight[0] if weight.ndim == 3 else weight  # without an axis for the batch
    return {name: x.float() for name, x in ours.items() if not name.endswith(CANCELLED)}


def require_same_backbone(theirs: dict[str, Tensor], model: Model, file: Path) -> None:
    """Refuse a file whose backbone is not the recipe's. One that holds none is taken on trust."""
    for name, own in model.backbone.get_submodule("vit").state_dict().items():
        stored = theirs.get(BACKBONE + name)
        if stored is None or name == "pos_embed":  # that is resampled to the size of the input
            continue
        if stored.shape != own.shape or not torch.allclose(stored.float(), own, 1e-2, 1e-3):
            raise CourseError(
                f"{file} was trained on another backbone than the recipe's: see {name}. "
                "Name its own with model.encoder.name"
            )


def import_checkpoint(checkpoint: str | Path, recipe: Recipe, output: str | Path) -> RunFolder:
    """Make a finished run in `output` from a VideoSAUR checkpoint that was trained as `recipe`."""
    file, run = Path(checkpoint).expanduser(), RunFolder(output)
    if not (isinstance(recipe, VideoRecipe) and recipe.model.as_released):
        raise CourseError(
            f"{recipe.name} is not VideoSAUR as it was released; give videosaur-ytvis, "
            "videosaur-movi-c or videosaur-movi-e"
        )
    if recipe.model.decoder.kind != "mixer":
        raise CourseError("only checkpoints with the SlotMixer decoder can be imported")
    if not run.is_empty():
        raise CourseError(f"{run.path} is not empty; choose another output")
    theirs, step = read_checkpoint(file)
    recipe = replace(recipe, steps=step if step > 0 else recipe.steps)
    model = build_model(recipe, Hardware.choose("cpu"))
    require_same_backbone(theirs, model, file)
    load_weights(model, weights := converted(theirs, model), file)
    with run.locked():
        run.save(WEIGHTS, recipe.steps, weights)
        run.write_imported_manifest(recipe, file, model_record(model))
    return run
