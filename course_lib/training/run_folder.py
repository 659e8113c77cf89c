"""A run on disk. It holds only JSON and safetensors, so opening one never executes code."""

import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from course_lib.data.dataset import Dataset, ImageDataset, as_folder
from course_lib.data.datasets.duplicates import ImageHashes
from course_lib.data.datasets.file_dataset import (
    FileDataset,
    FileList,
    ImageFiles,
    describe_changes,
)
from course_lib.data.files import opened_json
from course_lib.errors import CourseError
from course_lib.files import atomic_write, writing
from course_lib.settings import assign, flatten, is_storable, override
from course_lib.training.monitor import Record
from course_lib.training.recipes.config import DEFAULTS, Recipe, with_own_settings

FORMAT = 2
MANIFEST = "run.json"
WEIGHTS = "weights.safetensors"
RESUME = "resume.safetensors"
LOG = "metrics.jsonl"
SCORES = "scores.json"
TRAINED_ON = "coco_ids.txt"
DATA_FILES = "data_files.json"
IMAGE_HASHES = "image_hashes.safetensors"
START = ".start"
BEST = "best"
LOCK = ".lock"
SHIPPED = Path(__file__).parents[1] / "checkpoints"
IMPORTED = "imported"  # in place of a fingerprint
OPTIMISER = "optimiser."  # starts the names of the optimiser's tensors in RESUME


def checksum(tensors: dict[str, Tensor]) -> int:
    """Compute a CRC-32. safetensors notices a file that is cut short, but not a changed byte."""
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, total)
    return total


class ModelRecord(NamedTuple):
    """What a run was trained with, and doesn't store."""

    class_name: str  # MODULE:CLASS. It is compared and shown, and never imported.
    backbone_checksum: float


class RunFolder:
    """A run's recipe, weights, state to resume from, and metrics log.

    build: the run's model class if it is the user's own, which may add settings to the recipe.
    """

    def __init__(self, path: str | Path, build: Callable[[Any], Any] | None = None) -> None:
        self.path, self.build = Path(path).expanduser(), build

    @classmethod
    def find(cls, run: str | Path, build: Callable[[Any], Any] | None = None) -> "RunFolder":
        """Open the run in that folder if it holds one, or the shipped checkpoint of that name."""
        named, shipped = cls(run, build), [folder.name for folder in SHIPPED.iterdir()]
        return cls(SHIPPED / run, build) if not named.exists() and str(run) in shipped else named

    def exists(self) -> bool:
        """Whether the folder holds a run."""
        return (self.path / MANIFEST).is_file()

    def is_empty(self) -> bool:
        """Whether nothing is there yet, but for hidden files."""
        return not self.path.is_file() and all(f.name.startswith(".") for f in self.path.glob("*"))

    def start(self) -> "RunFolder | None":
        """Open its copy of the run whose weights it began with, if it began with any."""
        start = RunFolder(self.path / START, self.build)
        return start if self.exists() and start.exists() else None

    def manifest(self) -> dict[str, Any]:
        """Read `run.json`. Format 1 records no model, and no name of a dataset object."""
        file = self.path / MANIFEST
        if not self.exists():
            problem = f"has no {MANIFEST}" if self.path.exists() else "does not exist"
            if self.path.name == BEST and RunFolder(self.path.parent).exists():
                problem += ". Only a run of 1,000 steps or more with validation data keeps it"
            raise CourseError(f"{self.path} is not a run: it {problem}")
        try:
            manifest = json.loads(file.read_bytes())
            if manifest["format"] > FORMAT:
                raise CourseError(
                    f"{file} has format {manifest['format']}, and this version of the course "
                    f"reads up to {FORMAT}: update the course"
                )
            model = manifest.get("model")
            return {
                "defaults": DEFAULTS[manifest["medium"]],
                "recipe": dict(manifest["recipe"]),
                "model": model
                and ModelRecord(str(model["class_name"]), float(model["backbone_checksum"])),
                "data": manifest["data"],
                "dataset": manifest.get("dataset"),
                "data_fingerprint": manifest["data_fingerprint"],
            }
        except (ValueError, KeyError, TypeError) as error:
            raise CourseError(f"{file} is damaged: {error!r}") from error

    def recipe(self) -> Recipe:
        """Read the recipe that it trains."""
        manifest = self.manifest()
        try:
            return override(with_own_settings(manifest["defaults"], self.build), manifest["recipe"])
        except CourseError as error:
            if (record := manifest["model"]) and not record.class_name.startswith("course_lib."):
                raise self.wrong_class(f"one without its settings ({error})") from error
            raise CourseError(f"cannot read {self.path / MANIFEST}: {error}") from error

    def model_record(self) -> ModelRecord | None:
        """Read which class and backbone it was trained with, if it says."""
        return self.manifest()["model"] if self.exists() else None

    def wrong_class(self, given: str) -> CourseError:
        """Make the error for opening the run with another model class than its own."""
        name = self.manifest()["model"].class_name
        advice = f"give that class as build=, or on the command line --build {name}"
        advice = "leave out `build`" if name.startswith("course_lib.") else advice
        return CourseError(
            f"{self.path} was trained with the model class {name}, not with {given}. To use this "
            f"run, {advice.replace('__main__:', 'FILE.py:')}. Another class needs another output."
        )

    def data(self) -> Path | None:
        """Return the folder that it was trained on, or `None` if its data was no folder."""
        folder = self.manifest()["data"]
        return None if folder is None else Path(folder)

    def own_data(self) -> Path | None:
        """Find its data again: a folder, or `None` for generated scenes. Or say why it can't."""
        if name := self.manifest()["dataset"]:
            if self.manifest()["data_fingerprint"] == IMPORTED:
                raise CourseError(f"{self.path} was imported, and has no data; give a dataset")
            raise CourseError(f"{self.path} can't open its own data ({name}); give a dataset")
        if (folder := self.data()) is not None and not folder.exists():
            raise CourseError(
                f"{self.path} was trained on data that is not here ({folder}); give a dataset"
            )
        return folder

    def differences(self, recipe: Recipe) -> list[str]:
        """List the settings in which its recipe differs. Whether features are cached may."""
        stored, asked = flatten(self.recipe()), flatten(recipe)
        changed = [key for key in asked if stored.get(key, asked[key]) != asked[key]]
        return [f"{k} is {stored[k]}, not {asked[k]}" for k in changed if k != "data.cache"]

    def as_begun(self, recipe: Recipe) -> Recipe:
        """Keep a run of format 1 on its own attention scale, which was no setting then."""
        key = "model.as_released"
        if self.exists() and recipe.medium == "video" and key not in self.manifest()["recipe"]:
            return assign(recipe, {key: False})
        return recipe

    def require_usable(self, recipe: Recipe, data: Path | None, dataset: Dataset) -> None:
        """Refuse to train into anything but an empty folder, or a run of this recipe and data."""
        defaults = with_own_settings(DEFAULTS[recipe.medium], self.build)
        if not is_storable(recipe, defaults):
            raise CourseError(
                "this recipe has settings that its model doesn't declare, so its run could not be "
                "opened again. Give `build` a model class whose `config_class` has them."
            )
        if not self.exists():
            if not self.is_empty():
                raise CourseError(f"{self.path} exists and is not a run; choose another output")
            return
        own_steps = self.recipe().steps
        if recipe.steps > own_steps and self.is_finished():  # it may be given more
            recipe = replace(recipe, steps=own_steps)
        if changes := self.differences(recipe):
            raise CourseError(
                f"{self.path} holds a run with other settings ({'; '.join(changes[:3])}); "
                f"choose another output, or to go on with it, give {self.path} as the recipe"
            )
        if (manifest := self.manifest())["data_fingerprint"] != dataset.fingerprint:
            change = f"{self.data() or manifest['dataset'] or 'generated scenes'}, as it was then"
            if data and isinstance(dataset, FileDataset) and (listed := self.data_files()):
                change += f". Since then, {describe_changes(listed, dataset.file_list(data))}"
            raise CourseError(
                f"{self.path} was trained on other data ({change}); "
                "restore that data, or choose another output"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes from training it inside the block."""
        lock = FileLock(self.path / LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise CourseError(f"another process is training {self.path}") from None
        except OSError as error:
            raise CourseError(f"cannot write to {self.path}: {error.strerror}") from error
        try:
            yield
        finally:
            lock.release()

    def trained_on(self) -> frozenset[int]:
        """Read the ids of the COCO images that it may have seen outside COCO's training set."""
        file = self.path / TRAINED_ON
        try:
            return frozenset(map(int, file.read_bytes().split() if file.exists() else []))
        except ValueError as error:
            raise CourseError(f"{file} is damaged: {error}") from error

    def data_files(self) -> FileList | None:
        """Return the files that it trains on, in its order, if it has a list of them."""
        if not (self.path / DATA_FILES).exists():
            return None
        with opened_json(self.path / DATA_FILES, "a list of files") as listed:
            return [
                {name: bytes.fromhex(sample[name]).hex() for name in sample} for sample in listed
            ]

    def image_hashes(self) -> ImageHashes | None:
        """Read the hashes of the images that it trains on, if it has them."""
        if not (self.path / IMAGE_HASHES).exists():
            return None
        return ImageHashes(**{k: hashes.numpy() for k, hashes in self.load(IMAGE_HASHES).items()})

    def write_image_hashes(self, images: ImageDataset) -> None:
        """Store the hashes by which copies of its training images are recognised."""
        hashes = ImageHashes.of(images)._asdict()
        self.save(IMAGE_HASHES, 0, {key: torch.from_numpy(rows) for key, rows in hashes.items()})

    def write_manifest(
        self, recipe: Recipe, data: object, dataset: Dataset, model: ModelRecord
    ) -> None:
        """Store the recipe, and what identifies the model and the data. data: as it was given."""
        folder = as_folder(data)
        name = None if folder or data is None else dataset.name
        path = None if folder is None else str(folder.resolve())
        self._write_json(recipe, model, path, name, dataset.fingerprint)
        if folder and isinstance(dataset, FileDataset):
            listed = json.dumps(dataset.file_list(folder), indent=0)
            atomic_write(self.path / DATA_FILES, listed.encode())
        is_hashed = isinstance(dataset, ImageFiles) or name
        if is_hashed and isinstance(dataset, ImageDataset) and self.image_hashes() is None:
            self.write_image_hashes(dataset)
        if isinstance(dataset, ImageFiles) and (ids := sorted(dataset.coco_ids)):
            atomic_write(self.path / TRAINED_ON, "".join(f"{number}\n" for number in ids).encode())

    def write_imported_manifest(self, recipe: Recipe, file: Path, model: ModelRecord) -> None:
        """Store the recipe of weights that were trained elsewhere, on data that is not known."""
        self._write_json(recipe, model, None, f"that of {file.name}", IMPORTED)

    def _write_json(
        self,
        recipe: Recipe,
        model: ModelRecord,
        data: str | None,
        name: str | None,
        fingerprint: str,
    ) -> None:
        manifest = {
            "format": FORMAT,
            "medium": recipe.medium,
            "recipe": flatten(recipe),
            "model": model._asdict(),
            "data": data,
            "dataset": name,
            "data_fingerprint": fingerprint,
        }
        atomic_write(self.path / MANIFEST, json.dumps(manifest, indent=2).encode())

    def save(self, name: str, step: int, tensors: dict[str, Tensor]) -> None:
        """Write tensors to the file `name`, with their step and their checksum."""
        on_cpu = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
        # One entry, because several would be written in any order.
        facts = json.dumps({"step": step, "crc32": checksum(on_cpu)})
        atomic_write(self.path / name, save(on_cpu, metadata={"checkpoint": facts}))

    def step(self, name: str | None = None) -> int:
        """Read the step that a file was saved after, or 0. By default, that of the `weights`."""
        name = name or self._weights_file()
        if not (self.path / name).exists():
            return 0
        return self._read(name, lambda file: int(json.loads(file.metadata()["checkpoint"])["step"]))

    def is_finished(self) -> bool:
        """Whether it has taken all of its steps, and its weights file is whole."""
        whole = self.exists() and self._weights_file() == WEIGHTS
        return whole and self.step(WEIGHTS) == self.manifest()["recipe"].get("steps")

    def weights(self) -> dict[str, Tensor]:
        """Read its latest weights."""
        tensors = self.load(self._weights_file())
        return {key: tensor for key, tensor in tensors.items() if not key.startswith(OPTIMISER)}

    def _weights_file(self) -> str:
        """If the weights file is missing or damaged, the state for resuming stands in for it."""
        if (self.path / RESUME).exists():
            try:
                self.load(WEIGHTS)
            except CourseError:
                return RESUME
        return WEIGHTS

    def resume_state(self) -> tuple[int, dict[str, Tensor]]:
        """Read the step and the state to go on from; for a new run, 0 and nothing."""
        if steps_done := self.step(RESUME):
            return steps_done, self.load(RESUME)
        if self.step(WEIGHTS):
            raise CourseError(
                f"{self.path} has weights but no {RESUME}, so it can't be resumed. A new run can "
                f"start from it: course train {self.path} --out NEW"
            )
        return 0, {}

    def load(self, name: str) -> dict[str, Tensor]:
        """Read the tensors of the file `name`, and check their checksum."""
        if not (self.path / name).exists():
            raise CourseError(f"{self.path} has no {name} yet: it stopped before its first save")

        def read(file: Any) -> dict[str, Tensor]:
            tensors = {key: torch.tensor(file.get_tensor(key)) for key in file.offset_keys()}
            if checksum(tensors) != json.loads(file.metadata()["checkpoint"])["crc32"]:
                raise ValueError("its checksum is wrong")
            return tensors

        return self._read(name, read)

    def _read(self, name: str, read: Callable[[Any], Any]) -> Any:
        try:
            # For torch it opens the path twice, and training may replace the file in between.
            with safe_open(self.path / name, framework="numpy") as file:
                return read(file)
        except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
            raise CourseError(f"{self.path / name} is damaged: {error}") from error

    def scores(self) -> dict[str, Any]:
        """Read what `course evaluate --json` gave, which shipped runs and a study's keep."""
        with opened_json(self.path / SCORES, "a file of scores") as scores:
            return dict(scores)

    def history(self) -> list[Record]:
        """Read the metrics log. A last line that an interruption cut short is left out."""
        log = self.path / LOG
        lines = log.read_bytes().split(b"\n")[:-1] if log.exists() else []
        try:
            return [json.loads(line) for line in lines]
        except ValueError as error:
            raise CourseError(f"{log} is damaged: {error}") from error

    def rewind_history(self, step: int) -> list[Record]:
        """Drop the records after `step`, since those steps are about to be taken again."""
        kept = [record for record in self.history() if record["step"] <= step]
        atomic_write(self.path / LOG, "".join(f"{json.dumps(r)}\n" for r in kept).encode())
        return kept

    def append(self, record: Record) -> None:
        """Add a record to the metrics log."""
        with writing(self.path / LOG), (self.path / LOG).open("a", encoding="utf-8") as log:
            log.write(f"{json.dumps(record)}\n")
