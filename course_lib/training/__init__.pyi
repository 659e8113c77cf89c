from .evaluation import evaluate as evaluate, stored_scores as stored_scores
from .evaluation.baselines import (
    feature_clusters as feature_clusters,
    grid_masks as grid_masks,
    kmeans_masks as kmeans_masks,
)
from .evaluation.scores import (
    CodeAssignment as CodeAssignment,
    Evaluation as Evaluation,
    code_accuracy as code_accuracy,
    code_assignments as code_assignments,
)
from .evaluation.scoring import true_maps as true_maps
from .exporting import export as export
from .hardware import Hardware as Hardware, keep_freed_memory as keep_freed_memory
from .importing import import_checkpoint as import_checkpoint
from .inference import (
    Segmentation as Segmentation,
    label_maps as label_maps,
    segment as segment,
    transitions as transitions,
)
from .loader import encode as encode
from .loading import build_model as build_model, load_model as load_model
from .loop import Trainer as Trainer, train as train
from .monitor import Monitor as Monitor, TerminalMonitor as TerminalMonitor
from .recipes import get_recipe as get_recipe
from .recipes.config import ImageRecipe as ImageRecipe, VideoRecipe as VideoRecipe
from .recipes.starting import plan_run as plan_run
from .run_folder import RunFolder as RunFolder
from .sources import (
    example_source as example_source,
    first_clips as first_clips,
    first_images as first_images,
    is_labelled as is_labelled,
    train_dataset as train_dataset,
    validation_dataset as validation_dataset,
)
