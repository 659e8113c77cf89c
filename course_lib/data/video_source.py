"""What every video dataset offers: its frames in order, and masks or flow if it has any."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from course_lib.data.source import Dataset, Flow, Picture


class VideoSource(Dataset):
    """One split of a dataset. Frames come one by one, so no video has to fit in memory."""

    unit = "video"
    titles: list[str]  # what an error calls each video: its file or folder, if it has one

    def __len__(self) -> int:
        return len(self.titles)

    @property
    @abstractmethod
    def lengths(self) -> list[int]:
        """How many frames each video has."""

    @abstractmethod
    def frames(self, video: int, start: int = 0) -> Iterator[Picture]: ...


class LabelledVideos(VideoSource):
    @abstractmethod
    def instances(self, video: int) -> Iterator[NDArray[np.int32]]:
        """A map per frame. An object keeps its id, 0 is background and -1 is ignored."""


class VideosWithFlow(VideoSource):
    @abstractmethod
    def flows(self, video: int, start: int = 0) -> Iterator[Flow]: ...
