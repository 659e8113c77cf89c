"""A button that brings a reader's own files to the notebook's machine."""

from itertools import count
from pathlib import Path, PureWindowsPath

import ipywidgets

from course_lib.files import write_whole
from course_lib.viz.widgets import show_widget


def keep_upload(folder: Path, name: str, content: bytes) -> Path:
    """A second file of one name gets a number, and replaces nothing."""
    first = folder / PureWindowsPath(name).name  # which knows both kinds of slash
    paths = (first if n == 1 else first.with_stem(f"{first.stem} ({n})") for n in count(1))
    path = next(path for path in paths if not path.exists() or path.read_bytes() == content)
    folder.mkdir(parents=True, exist_ok=True)
    write_whole(path, content)
    return path


def upload_box(folder: str | Path) -> None:
    button, said = ipywidgets.FileUpload(multiple=True), ipywidgets.Label()

    def save(_: object) -> None:
        kept = [keep_upload(Path(folder), file.name, bytes(file.content)) for file in button.value]
        said.value = f"Saved {', '.join(path.name for path in kept)}. Now run the cells below."

    button.observe(save, names="value")
    stand_in = {"text/plain": "(An upload button appears when you run this.)"}
    show_widget(ipywidgets.HBox([button, said]), stand_in)
