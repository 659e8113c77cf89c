"""Runs a notebook's cells so that one which hangs, or kills its kernel, costs only itself."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_notebook
from nbgrader.preprocessors import Execute

from course_lib.errors import CourseError

START_SECONDS = 300  # for the course's own code: a first import of torch can be very slow
RESTARTS = 3  # by cells that are neither answers nor checks; after that, those are left out
# Prints are dropped in the kernel: a loop can flood it, and nbgrader fails a cell for a warning.
PREAMBLE = """
import os, sys
sys.stdout = sys.stderr = open(os.devnull, "w", encoding="utf-8")
if sys.platform == "linux":
    import resource
    resource.setrlimit(resource.RLIMIT_DATA, (4 * 2**30, 4 * 2**30))
"""
SETTINGS = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


class Runner(Execute):
    """nbgrader's executor, a cell at a time."""

    def output(self, outs: Any, msg: Any, display_id: Any, cell_index: int) -> Any:
        if msg["msg_type"] != "stream" and (len(outs) < 20 or msg["msg_type"] == "error"):
            return super().output(outs, msg, display_id, cell_index)
        return None

    def run(self, cell: NotebookNode, seconds: int) -> str | None:
        """Returns what stopped the cell, if it didn't finish."""
        self.timeout = seconds
        self.nb.cells.append(cell)
        try:
            self.execute_cell(cell, len(self.nb.cells) - 1)
        except CellTimeoutError:
            return f"ran for over {seconds} s, as an endless loop would"
        except DeadKernelError:
            return "crashed the kernel"
        return None


@contextmanager
def fresh_kernel(beside: Path) -> Iterator[Runner]:
    """In this Python, and in an empty folder with copies of the modules beside the notebook."""
    with (
        TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        Path(os.devnull).open("w") as null,
    ):
        for module in beside.glob("*.py"):
            shutil.copyfile(module, Path(folder, module.name))
        runner = Runner(interrupt_on_timeout=False)
        runner.nb, runner.shutdown_kernel = new_notebook(), "immediate"
        runner.startup_timeout, runner.raise_on_iopub_timeout = START_SECONDS, False
        runner.km = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        runner.log.disabled = True
        environment = os.environ | SETTINGS | {"IPYTHONDIR": folder}
        options = {"cwd": folder, "env": environment, "stdout": null, "stderr": null}
        with runner.setup_kernel(cleanup_kc=True, **options):
            runner.run(new_code_cell(PREAMBLE), START_SECONDS)
            yield runner


def error_of(cell: NotebookNode) -> NotebookNode | None:
    return next((output for output in cell.outputs if output.output_type == "error"), None)


def raised(cell: NotebookNode) -> str | None:
    error = error_of(cell)
    if error is None or error.ename == "NotImplementedError":
        return None
    return f"raised {error.ename}: {error.evalue[:200]}"


def execute(cells: Sequence[NotebookNode], beside: Path, seconds: int, cancelled: Event) -> None:
    """Fills in the cells' outputs, and `stopped` in the metadata of those that didn't finish.

    After such a cell, a new kernel runs the code again without it, and the checks that are left.
    """
    settled: set[str] = set()  # exercises that passed, or whose check didn't finish
    restarts = 0
    while (stopped := one_kernel(cells, beside, seconds, settled, cancelled)) is not None:
        restarts += not (stopped.metadata.get("checks") or stopped.metadata.get("answers"))
        if restarts >= RESTARTS:
            for cell in cells[cells.index(stopped) :]:
                if not (cell.metadata.get("checks") or cell.metadata.get("answers")):
                    cell.metadata.setdefault("stopped", "was left out, after three such cells")


def one_kernel(
    cells: Sequence[NotebookNode], beside: Path, seconds: int, settled: set[str], cancelled: Event
) -> NotebookNode | None:
    with fresh_kernel(beside) as runner:
        for cell in cells:
            facts, exercise = cell.metadata, cell.metadata.get("checks")
            if cancelled.is_set():
                return None
            if "stopped" in facts or exercise in settled or (exercise and cell.outputs):
                continue
            limit = START_SECONDS if "given" in facts else max(facts.get("seconds", 0), seconds)
            stopped = runner.run(cell, limit)
            if "given" in facts and (reason := stopped or raised(cell)):
                raise CourseError(f"the assignment's own set-up {reason}")
            if exercise and (stopped or not error_of(cell)):
                settled.add(exercise)
            if stopped:
                facts.stopped = stopped
                return cell
    return None
