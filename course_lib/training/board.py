"""The metrics log again, for `tensorboard --logdir RUN`."""

import time
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import Any

from course_lib.files import writing
from course_lib.training.monitor import Record

AVAILABLE = find_spec("tensorboard") is not None  # a bare GPU node may not have it


class Board:
    """Writes at once: `SummaryWriter` would meet a full disk in a thread of its own."""

    def __init__(self, run: Path, step: int) -> None:
        """step: where this sitting starts. TensorBoard drops what earlier ones logged after it."""
        self.path = run / "tensorboard" / f"events.out.tfevents.{time.time_ns()}"
        self.write(file_version="brain.Event:2")
        self.write(step=step + 1, session_log={"status": "START"})

    def add(self, record: Record) -> None:
        values = [{"tag": tag, "simple_value": x} for tag, x in record.items() if tag != "step"]
        self.write(step=int(record["step"]), summary={"value": values})

    def write(self, **fields: Any) -> None:
        if not AVAILABLE:
            return
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        framed = BytesIO()
        RecordWriter(framed).write(Event(wall_time=time.time(), **fields).SerializeToString())
        with writing(self.path):
            self.path.parent.mkdir(exist_ok=True)
            with self.path.open("ab") as file:
                file.write(framed.getvalue())
