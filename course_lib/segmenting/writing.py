"""Writes masks and overlays. A file is replaced only if it is one of ours."""

from collections.abc import Iterable
from fractions import Fraction
from io import BytesIO
from itertools import count, takewhile
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from course_lib.data.images import opened_image
from course_lib.data.videos import MASK, OVERLAY, OVERLAY_VIDEO
from course_lib.errors import CourseError
from course_lib.files import replacing
from course_lib.segmenting.objects import Objects, as_palette_image

MARK = "course segment"


def beside(name: Path, ending: str) -> Path:
    return name.with_name(name.name + ending)


def frame_mask(name: Path, time: int) -> Path:
    return name / f"{time:05}{MASK}"


def require_ours(mask: Path, overlay: Path | None = None) -> None:
    """Masks that someone has drawn or corrected may have the same names as ours."""
    if mask.exists():
        with opened_image(mask) as image:
            if image.info.get("Software") != MARK:
                raise CourseError(f"{mask} was not written by `{MARK}`, and is left as it is")
    elif overlay is not None and overlay.exists():
        raise CourseError(f"{overlay} has no mask of ours beside it; delete it to go on")


def write_image(image: Image.Image, path: Path, kind: str, **options: object) -> None:
    with replacing(path) as partial:
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(buffer := BytesIO(), kind, **options)
        partial.write_bytes(buffer.getbuffer())


def write_mask(objects: Objects, path: Path) -> None:
    (info := PngInfo()).add_text("Software", MARK)
    write_image(as_palette_image(objects.masks), path, "PNG", pnginfo=info, compress_level=1)


def write_photo(objects: Objects, name: Path) -> None:
    require_ours(beside(name, MASK), beside(name, OVERLAY))
    write_mask(objects, beside(name, MASK))
    write_image(objects.overlay(), beside(name, OVERLAY), "JPEG", quality=90)


def write_video(frames: Iterable[Objects], name: Path, rate: Fraction) -> None:
    import av

    if name.is_file():
        raise CourseError(
            f"{name} is a file, and its masks need that folder; choose another output"
        )
    require_ours(frame_mask(name, 0), beside(name, OVERLAY_VIDEO))
    for mask in name.glob(f"*{MASK}"):
        require_ours(mask)
    name.parent.mkdir(parents=True, exist_ok=True)
    written = 0
    with replacing(beside(name, OVERLAY_VIDEO)) as partial:
        with av.open(str(partial.absolute()), "w", "mp4") as container:
            stream = container.add_stream("h264", rate, options={"preset": "veryfast"})
            for objects in frames:
                write_mask(objects, frame_mask(name, written))
                if not written:  # the format that every player knows has even sides
                    codec = stream.codec_context
                    codec.width, codec.height = (side + side % 2 for side in objects.picture.size)
                    codec.pix_fmt = "yuv420p"
                container.mux(stream.encode(av.VideoFrame.from_image(objects.overlay())))
                written += 1
            container.mux(stream.encode())
        for stale in takewhile(Path.exists, (frame_mask(name, time) for time in count(written))):
            stale.unlink()  # of a longer video that had this name
