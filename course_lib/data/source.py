"""What every dataset offers: images by index, and labels where it has them."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Picture = NDArray[np.uint8]  # [height, width, 3], RGB


class Labels(NamedTuple):
    """Two maps [height, width]. In both, 0 is background and -1 is ignored."""

    instances: NDArray[np.int32]
    classes: NDArray[np.int32]


class Source(ABC):
    """One split of a dataset."""

    name: str

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def image(self, index: int) -> Picture: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Changes whenever the images do."""

    @abstractmethod
    def check(self) -> None:
        """Raise a `CourseError` that names any image that can't be read."""


class LabelledSource(Source):
    class_names: dict[int, str]

    @abstractmethod
    def labels(self, index: int) -> Labels: ...
