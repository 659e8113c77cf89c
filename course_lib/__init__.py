"""The library under the object-centric learning course."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from course_lib.segmenting.segmenter import Segmenter, segment, segment_video

__all__ = ["Segmenter", "segment", "segment_video"]


def __getattr__(name: str) -> Any:
    """They bring in torch, which the command's help must not wait for."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from course_lib.segmenting import segmenter

    return getattr(segmenter, name)
