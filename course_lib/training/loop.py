"""Training, from a batch to the optimiser (`Trainer.step`) and from a recipe to a run (`train`)."""

import math
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing, nullcontext
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from course_lib.data.dataset import as_folder
from course_lib.errors import CourseError
from course_lib.extras import PrincipalComponents
from course_lib.nn import perplexity
from course_lib.training.diagnosis import diagnose
from course_lib.training.distributed import launch
from course_lib.training.fine_tuning import keep_start, starting_point
from course_lib.training.hardware import Hardware, keep_freed_memory, why_no_gpu
from course_lib.training.inference import segment
from course_lib.training.loader import Batch, FeatureLoader
from course_lib.training.loading import (
    Build,
    Model,
    load_weights,
    model_for_training,
    model_record,
    require_same_model,
    trained_weights,
    with_weights,
)
from course_lib.training.loss_scaling import SCALER, LossScaler
from course_lib.training.monitor import Monitor, Preview, Record, TensorBoardLogger
from course_lib.training.optimisers import build_optimisers, learning_rate
from course_lib.training.recipes import GPU_RECIPES
from course_lib.training.recipes.config import Recipe, RunConfig, with_own_settings
from course_lib.training.run_folder import OPTIMISER, RESUME, WEIGHTS, RunFolder
from course_lib.training.signals import Interrupted, defer_signals
from course_lib.training.sources import Data, first_images, training_views, usable_validation
from course_lib.training.trained_on import dataset_for_run
from course_lib.training.validation import Validator

SAVE_SECONDS = 60.0  # or this many times what a save takes, if that is over a second
COMPILE_STEPS = 10_000  # a shorter run wouldn't win back the minutes that compiling takes
TRIAL_STEPS = 1000  # a longer run of a GPU's recipe takes the CPU only when it is asked to
DIAGNOSED_STEPS = 100  # a shorter run is not meant to find objects
COMPONENT_VIEWS = 512  # how many views the principal components are fitted to
PREVIEWS = 6


class Objective(nn.Module):
    """Calls a model, and returns only what training needs, so that a compiler may drop the rest."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor | None]:
        """Return the losses, and if there is a codebook to update, the first pass's slots."""
        output = self.model(**batch)
        has_codebook = self.model.quantizer is not None
        return output.losses, output.bottom_up_slots.detach() if has_codebook else None


class Trainer:
    """Takes training steps with a model, and holds the optimiser's state between them."""

    def __init__(
        self,
        model: Any,
        recipe: RunConfig,
        hardware: Hardware,
        accumulate: int = 1,
        compile: bool = False,
    ) -> None:
        """model: a `SlotModel`, or a module that has its `quantizer` and `parameter_groups`.

        accumulate: in how many micro-batches this process takes its share of a batch.
        """
        self.model, self.recipe, self.hardware = model.train(), recipe, hardware
        self.accumulate, self.steps_done = accumulate, 0

        # Each trained parameter's share of the learning rate, which is 1 unless a group sets it.
        names = {p: name for name, p in model.named_parameters() if p.requires_grad}
        groups = model.parameter_groups(recipe.optimiser.update_rate)
        scales = {p: group["lr_scale"] for group in groups for p in group["params"] if p in names}
        scales |= {p: 1.0 for p in names if p not in scales}
        self.parameters = {names[p]: p for p in scales}
        self.optimisers = build_optimisers(model, scales, recipe.optimiser)
        self.scaler = LossScaler(scales, hardware)

        # At a rate of zero nothing learns, so a codebook that is in use stays as it is too.
        is_frozen = model.quantizer is not None and recipe.optimiser.learning_rate == 0
        self.keeps_codes = is_frozen and bool(model.quantizer.filled.any())

        self.objective: nn.Module = Objective(model)
        # A CUDA graph would write each micro-batch's gradients over those of the one before.
        self.cuda_graphs = compile and accumulate == 1 and hardware.device.type == "cuda"
        if compile:
            mode = "reduce-overhead" if self.cuda_graphs else None
            self.objective.compile(mode=mode, dynamic=False)
        self.no_sync: Any = nullcontext
        if hardware.distributed.world_size > 1:
            self.objective = data_parallel(self.objective, recipe)
            self.no_sync = self.objective.no_sync
        if hardware.device.type == "cpu":
            keep_freed_memory()

    def step(self, batch: Batch) -> dict[str, Tensor]:
        """Take one step on this process's share of a batch, and return its mean losses.

        They stay tensors, and nothing here reads one, so the host never waits for a GPU.
        """
        hardware, quantizer = self.hardware, self.model.quantizer
        # Each step has its own seed, so a resumed run draws what an unbroken one would have.
        seed = hash((self.recipe.seed, self.steps_done)) % 2**63
        for optimiser in self.optimisers:
            optimiser.zero_grad()
            for group in optimiser.param_groups:
                group["lr"] = group["lr_scale"] * learning_rate(self.recipe, self.steps_done)
        if self.cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()

        # Forward and backward. DDP averages the processes' gradients after the last micro-batch.
        all_losses, all_slots = [], []
        for part in range(self.accumulate):
            hardware.seed(seed + hardware.distributed.rank * self.accumulate + part)
            micro_batch = {name: x.chunk(self.accumulate)[part] for name, x in batch.items()}
            with self.no_sync() if part < self.accumulate - 1 else nullcontext():
                with hardware.autocast(), quantizer.defer_updates() if quantizer else nullcontext():
                    losses, slots = self.objective(micro_batch)
                terms = torch.stack(list(losses.values())) / self.accumulate
                self.scaler.scale(terms.sum()).backward()
            all_losses.append(terms.detach())
            all_slots.append(slots)

        self.scaler.unscale()
        if (clip_norm := self.recipe.optimiser.clip_norm) is not None:
            nn.utils.clip_grad_norm_(self.parameters.values(), clip_norm)
        for optimiser in self.optimisers:
            optimiser.step()

        # Beside the optimiser, the whole batch's slots fill empty codes, and replace dead ones.
        if quantizer is not None and not self.keeps_codes:
            hardware.seed(seed ^ 2**62)
            quantizer.update(hardware.distributed.all_gather(torch.cat(all_slots)))
            hardware.distributed.broadcast(quantizer.codebook)  # GPUs round its EMA differently
        self.steps_done += 1
        return dict(zip(losses, torch.stack(all_losses).sum(dim=0), strict=True))

    def state_dict(self) -> dict[str, Tensor]:
        """Collect the weights and the optimiser's state, by the names that a checkpoint uses."""
        return (
            trained_weights(self.model)
            | self.scaler.state_dict()
            | {
                f"{OPTIMISER}{name}.{kind}": value
                for name, parameter in self.parameters.items()
                for optimiser in self.optimisers
                for kind, value in optimiser.state.get(parameter, {}).items()
            }
        )

    def load_state_dict(self, state: dict[str, Tensor], steps_done: int, file: Path) -> None:
        """Go on from a `state_dict` that was read from `file`."""
        weights = {key: value for key, value in state.items() if not key.startswith(OPTIMISER)}
        load_weights(self.model, weights, file)
        saved: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)
        scale = {key: value for key, value in state.items() if key.startswith(SCALER)}
        self.scaler.load_state_dict(scale)
        for key in state.keys() - weights.keys() - scale.keys():
            name, _, kind = key.removeprefix(OPTIMISER).rpartition(".")
            saved[self.model.get_parameter(name)][kind] = state[key]
        for optimiser in self.optimisers:
            in_order = (p for group in optimiser.param_groups for p in group["params"])
            by_number = {number: saved[p] for number, p in enumerate(in_order)}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": by_number})
        self.steps_done = steps_done


def data_parallel(objective: nn.Module, recipe: RunConfig) -> DistributedDataParallel:
    """Wrap a module in DDP. The processes change their buffers alike, so none are exchanged."""
    renamed = "forward_sync_buffers" in signature(DistributedDataParallel).parameters  # torch 2.13
    options: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
    predictor_unused = getattr(getattr(recipe, "data", None), "clip_frames", None) == 1
    return DistributedDataParallel(objective, find_unused_parameters=predictor_unused, **options)


def should_compile(recipe: Recipe, hardware: Hardware) -> bool:
    """Compile a long run on CUDA, where launching slot attention's many kernels is the cost."""
    if hardware.device.type != "cuda" or recipe.steps < COMPILE_STEPS:
        return False
    if recipe.model.slots.merging:  # it runs on the host, in the middle of each step
        return False
    from torch.utils._triton import has_triton

    return has_triton()


def fit_components(model: Model, loader: FeatureLoader) -> None:
    """Fit the model's principal components to its first batches, if it has any to fit."""
    if isinstance(pca := model.components, PrincipalComponents) and not pca.is_fitted:
        pca.fit(loader.sample(COMPONENT_VIEWS))
        loader.hardware.distributed.broadcast(*pca.buffers())


def train(
    recipe: Recipe,
    output: str | Path,
    data: Data = None,
    device: str | None = None,
    monitor: Monitor | None = None,
    *,
    processes: int = 1,
    accumulate: int = 1,
    compile: bool | None = None,
    build: Build | None = None,
    start: str | Path | None = None,
) -> RunFolder:
    """Train `recipe` into the folder `output`, or go on with the run that is there.

    data: a folder or a dataset object; by default the recipe's generated scenes.
    processes: how many share each batch, one for each GPU.
    accumulate: in how many micro-batches each of them takes its share.
    compile: by default, only a long run on CUDA is compiled.
    build: your own model class, which has to be given again whenever the run is loaded.
    start: a run or a shipped checkpoint, whose weights a new run begins with.
    """
    recipe, monitor = with_own_settings(recipe, build), monitor or Monitor()
    recipe.check()
    if processes != 1:
        job = partial(train, recipe, output, data, device, accumulate=accumulate, compile=compile)
        return launch(partial(job, build=build, start=start), processes, monitor)
    hardware = Hardware.choose(device, recipe.precision).for_this_process()
    distributed, run = hardware.distributed, RunFolder(output, build)
    recipe, monitor = run.as_begun(recipe), monitor if distributed.is_main else Monitor()
    require_equal_parts(recipe, distributed.world_size, accumulate)
    dataset = dataset_for_run(recipe, data, run, monitor)
    is_finished = run.is_finished() and run.step() >= recipe.steps
    if device is None and not is_finished:
        require_gpu(recipe, hardware)
    run.require_usable(recipe, as_folder(data), dataset)
    origin = starting_point(run, None if start is None else RunFolder.find(start, build), recipe)
    model = model_for_training(run, recipe, hardware)
    if origin is not None:
        with_weights(model, origin.weights(), origin)
    if is_finished:
        monitor.say(f"This run has finished its {recipe.steps:,} steps.")
        return run
    validation = None
    if data is None or as_folder(data):  # a dataset object is one split
        validation = usable_validation(recipe, data, monitor, check=distributed.is_main)

    with run.locked() if distributed.is_main else nullcontext(), hardware.seeded(recipe.seed):
        distributed.barrier()
        run.require_usable(recipe, as_folder(data), dataset)  # another process may have been first
        require_same_model(run, model)
        steps_done, state = run.resume_state()
        if len(set(distributed.all_gather_object((steps_done, dataset.fingerprint)))) > 1:
            raise CourseError(f"the machines don't all see the same {run.path} and the same data")
        amount = f"{len(dataset):,} {dataset.unit}" + ("" if len(dataset) == 1 else "s")
        shared = f", in {distributed.world_size} processes" if distributed.world_size > 1 else ""
        monitor.say(f"{recipe.name}: {amount} from {dataset.name}, on {hardware}{shared}.")

        views = training_views(recipe, dataset, model.backbone.side)
        loader = FeatureLoader(views, model.backbone, recipe, hardware, monitor)
        if not steps_done:
            fit_components(model, loader)
        compile = should_compile(recipe, hardware) if compile is None else compile
        if compile:
            monitor.say("The first steps compile the model; --no-compile trains without that.")
        trainer = Trainer(model, recipe, hardware, accumulate, compile)
        if steps_done:
            trainer.load_state_dict(state, steps_done, run.path / RESUME)
            state.clear()
            monitor.say(f"Resuming after step {steps_done:,}.")
        if distributed.is_main:
            if not run.exists():
                keep_start(run, origin)
            run.write_manifest(recipe, data, dataset, model_record(model))

        examples = first_images(recipe, validation or dataset, PREVIEWS)
        batches = loader.batches(range(steps_done, recipe.steps))
        preview = partial(segment, model, examples, hardware)
        failure = partial(diagnose, model, recipe, dataset, hardware)
        checks = Checks(preview, failure, Validator(run, model, recipe, validation, hardware))
        try:
            run_to_end(trainer, batches, run, monitor, checks)
        except torch.OutOfMemoryError as error:
            raise CourseError(
                f"the GPU ran out of memory. Go on with --accumulate {2 * accumulate}, which "
                "takes the same batch in smaller parts."
            ) from error
    return run


class Checks(NamedTuple):
    """The ways in which the main process looks at the model between steps."""

    preview: Preview
    failure: Callable[[], str | None]
    validator: Validator


def run_to_end(
    trainer: Trainer, batches: Iterable[Batch], run: RunFolder, monitor: Monitor, checks: Checks
) -> None:
    """Take the remaining steps. Save at the end, or as soon as an interrupt or SIGTERM arrives."""
    distributed, last = trainer.hardware.distributed, trainer.recipe.steps
    with defer_signals() as stop:
        try:
            take_steps(trainer, batches, run, monitor, checks, stop)
        except Interrupted:  # perhaps in the middle of a step, whose state must not be saved
            monitor.say(f"Stopped without saving. {what_is_kept(run)}".strip())
            raise
        except KeyboardInterrupt:
            stop.number = stop.number or signal.SIGINT
        if distributed.is_main:
            save(trainer, run)
        if trainer.steps_done < last:
            monitor.say(
                f"Stopped and saved after step {trainer.steps_done:,} of {last:,}. "
                "The same command goes on from there."
            )
        distributed.barrier()


def take_steps(
    trainer: Trainer,
    batches: Iterable[Batch],
    run: RunFolder,
    monitor: Monitor,
    checks: Checks,
    stop: object,
) -> None:
    """Step through the batches, logging and saving now and then, until `stop` becomes true."""
    distributed, first, last = (
        trainer.hardware.distributed,
        trainer.steps_done,
        trainer.recipe.steps,
    )
    if is_main := distributed.is_main:
        history, logger = run.rewind_history(first), TensorBoardLogger(run.path, first)
    log_every, next_save = min(max(last // 100, 1), 200), time.monotonic() + SAVE_SECONDS
    meter = Meter()
    with (
        closing(logger) if is_main else nullcontext(),
        monitor.progress("Training", first, last, "step") as advance,
    ):
        for batch in batches:
            meter.data_seconds += time.perf_counter() - meter.step_ended
            meter.losses.append(trainer.step(batch))
            advance(1)
            if trainer.steps_done % log_every == 0 or trainer.steps_done == last:
                record = meter.record(trainer)
                if not math.isfinite(record["loss"]):
                    raise diverged(trainer, run)
                if is_main:
                    logged = int(history[-1]["step"]) if history else 0
                    if checks.validator.is_due(logged, trainer.steps_done):
                        record |= checks.validator.validate(trainer.steps_done)
                    history.append(record)
                    run.append(record)
                    logger.add(record)
                    monitor.update(history, checks.preview)
                meter = Meter()
            if is_main and trainer.steps_done in (last // 2, last) and last >= DIAGNOSED_STEPS:
                save(trainer, run)  # first, so that nothing is lost if the diagnosis fails
                if message := checks.failure():
                    monitor.say(f"After step {trainer.steps_done:,} of {last:,}, {message}")
            if is_main and (started := time.monotonic()) >= next_save:
                save(trainer, run)
                next_save = time.monotonic() + SAVE_SECONDS * max(time.monotonic() - started, 1)
            if distributed.any(bool(stop)):
                raise KeyboardInterrupt
            meter.step_ended = time.perf_counter()


class Meter:
    """Averages the steps between two records of the metrics log."""

    def __init__(self) -> None:
        self.losses: list[dict[str, Tensor]] = []
        self.started = self.step_ended = time.perf_counter()
        self.data_seconds = 0.0

    def record(self, trainer: Trainer) -> Record:
        """Average the losses over the steps and the processes, which must all call this."""
        names = dict.fromkeys(name for losses in self.losses for name in losses)
        own = [torch.stack([each[n] for each in self.losses if n in each]).mean() for n in names]
        shared = trainer.hardware.distributed.all_gather(torch.stack(own)[None]).mean(dim=0)
        means = dict(zip(names, shared.tolist(), strict=True))
        record: Record = {"step": trainer.steps_done, "loss": sum(means.values()), **means}
        if trainer.model.quantizer is not None:
            record["perplexity"] = float(perplexity(trainer.model.quantizer.usage))
        return record | {
            "learning_rate": learning_rate(trainer.recipe, trainer.steps_done - 1),
            "step_seconds": (time.perf_counter() - self.started) / len(self.losses),
            "data_seconds": self.data_seconds / len(self.losses),
        }


def save(trainer: Trainer, run: RunFolder) -> None:
    """Write a checkpoint, unless training has diverged."""
    state = trainer.state_dict()
    if not all(tensor.isfinite().all() for tensor in state.values()):
        raise diverged(trainer, run)
    # The first file is complete in itself, so a stop between the two loses nothing.
    try:
        run.save(RESUME, trainer.steps_done, state)
        run.save(WEIGHTS, trainer.steps_done, trained_weights(trainer.model))
    except CourseError as error:
        raise CourseError(
            f"{error}. {what_is_kept(run)}The same command goes on with the run."
        ) from error


def what_is_kept(run: RunFolder) -> str:
    """Name the last checkpoint in a sentence, if there is one."""
    step = run.step(RESUME)
    return f"The checkpoint of step {step:,} is kept. " if step else ""


def diverged(trainer: Trainer, run: RunFolder) -> CourseError:
    """Make the error for a loss or a weight that is no longer finite."""
    return CourseError(
        f"the loss was no longer finite by step {trainer.steps_done:,}. {what_is_kept(run)}"
        "Try a lower optimiser.learning_rate."
    )


def require_gpu(recipe: Recipe, hardware: Hardware) -> None:
    """Refuse a GPU's recipe that has landed on the CPU, where it would take days or months."""
    needs_gpu = any(recipe.name == each.name for each in GPU_RECIPES)
    if needs_gpu and recipe.steps > TRIAL_STEPS and hardware.device.type == "cpu":
        raise CourseError(
            f"the {recipe.steps:,} steps of {recipe.name} need a GPU, and none can be used: "
            f'{why_no_gpu()}. To train on the CPU anyway, give --device cpu, or device="cpu".'
        )


def require_equal_parts(recipe: Recipe, processes: int, accumulate: int) -> None:
    """Refuse a batch that can't be cut into equal micro-batches."""
    if not isinstance(accumulate, int) or accumulate < 1:
        raise CourseError(f"accumulate must be a whole number above 0, not {accumulate!r}")
    if recipe.optimiser.batch_size % (processes * accumulate):
        raise CourseError(
            f"a batch of {recipe.optimiser.batch_size} can't be cut into {processes * accumulate} "
            f"equal parts (processes: {processes}, accumulate: {accumulate})"
        )
