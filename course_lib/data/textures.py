"""A fixed bank of grey patterns that tile, for the surfaces of generated scenes."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

TILE = 128
BLOTCHES = (10, 11, 12)  # noise with no direction or period, in which any motion shows


@cache
def patterns() -> NDArray[np.float32]:
    """[pattern, TILE, TILE] in [0, 1]: stripes, checks and dots, then noise of several grains."""
    y, x = 2 * np.pi * np.mgrid[:TILE, :TILE] / TILE
    bank = []
    for repeats in (6, 10):
        down, across = np.sin(repeats * y), np.sin(repeats * x)
        diagonal = np.sin(repeats * (x + y))
        for wave in (down, across, diagonal, down * across, down + across - 1):
            bank.append(0.5 + 2 * wave)

    rng = np.random.default_rng(0)
    cycles = np.fft.fftfreq(TILE, 1 / TILE)
    for down, across in ((4, 4), (8, 8), (14, 14), (24, 24), (3, 24), (24, 3), (6, 16), (16, 6)):
        low_pass = np.exp(-((cycles[:, None] / down) ** 2) - (cycles / across) ** 2)
        noise = np.fft.ifft2(np.fft.fft2(rng.normal(size=(TILE, TILE))) * low_pass).real
        bank.append(0.5 + 0.3 * noise / noise.std())
    return np.clip(bank, 0, 1).astype(np.float32)


def sample(
    pattern: NDArray[np.int64] | int, y: NDArray[np.floating], x: NDArray[np.floating]
) -> NDArray[np.float32]:
    """The value of a pattern, or of one pattern per point, at coordinates in texels."""
    return patterns()[pattern, np.floor(y).astype(int) % TILE, np.floor(x).astype(int) % TILE]
