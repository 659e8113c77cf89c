"""Every score that a run has been given, on any data, kept in the run's folder."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from course_lib.data.dataset import Dataset
from course_lib.data.files import opened_json
from course_lib.errors import CourseError
from course_lib.files import atomic_write
from course_lib.training.run_folder import SHIPPED, RunFolder

RECORDS = "evaluations"


def other_data(run: RunFolder, data: str | Path | Dataset | None) -> str:
    """Name `data` in full, or as "" if it is the run's own data, perhaps on another machine."""
    if data is None:
        return ""
    if isinstance(data, Dataset):
        return f"{data.name} {data.fingerprint[:8]}"
    folder, own = Path(data).expanduser().resolve(), run.data()
    is_own = own is not None and (own == folder if own.exists() else own.name == folder.name)
    return "" if is_own else str(folder)


def record_scores(
    run: RunFolder, data: str | Path | Dataset | None, scores: dict[str, Any]
) -> None:
    """Keep `scores`, in place of earlier ones on the same data that were scored in the same way.

    A shipped checkpoint keeps nothing, and a run that can't be written to is still scored.
    """
    if run.path.resolve().is_relative_to(SHIPPED.resolve()):
        return
    record = {"other_data": other_data(run, data), "scores": scores}
    way = [scores["protocol"].get(key) for key in ("masks", "unit")]
    way += [scores["protocol"]["settings"]] if "settings" in scores["protocol"] else []
    name = hashlib.sha256(json.dumps([record["other_data"], *way]).encode()).hexdigest()[:10]
    with suppress(CourseError, OSError):
        (run.path / RECORDS).mkdir(exist_ok=True)
        atomic_write(run.path / RECORDS / f"{name}.json", json.dumps(record, indent=2).encode())


def recorded_scores(run: RunFolder) -> list[tuple[dict[str, Any], str]]:
    """Read the scores of the run's present weights, each with its `other_data`."""
    found = []
    for file in sorted((run.path / RECORDS).glob("*.json")):
        with opened_json(file, "a file of scores") as record:
            if record["scores"]["step"] == run.step():
                found.append((record["scores"], record["other_data"]))
    return found
