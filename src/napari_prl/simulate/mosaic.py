"""One channel of a colour camera, after demosaicing.

Its noise is uneven over the mosaic and ends sharply in frequency, as no specimen's texture does.
That is how a network can tell the two apart, so the detector is modelled by this and not by a blur.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_prl.simulate.draws import Pixels, chance, log_uniform

# How much each site of a 2 x 2 cell counts: green, red or blue, and a grey mixture.
_SITES = np.array([[[1, 0], [0, 1]], [[1, 0], [0, 0]], [[1, 0.6], [0.6, 0.3]]], np.float32)
_BILINEAR = (np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]), np.outer([1, 2, 1], [1, 2, 1]))


def _convolved(image: Pixels, kernel: NDArray[Any]) -> Pixels:
    return ndimage.convolve(image, kernel / kernel.sum(), np.float32)


def _low_pass(rng: np.random.Generator) -> NDArray[np.float64]:
    """A 9 x 9 kernel whose response ends sharply, on a contour from a diamond to a circle."""
    power, frequencies = rng.uniform(1.1, 2.2), np.abs(np.fft.fftfreq(32))
    radius = np.add.outer(frequencies**power, frequencies**power) ** (1 / power)
    radius /= rng.uniform(0.3, 0.48)
    sharpening = 1 + rng.uniform(-0.6, 0.4) * radius.clip(max=1) ** 2
    response = sharpening / (1 + radius ** rng.uniform(4, 10)) - rng.uniform(0, 0.22)
    return np.fft.fftshift(np.fft.ifft2(response).real)[12:21, 12:21]


def demosaic(rng: np.random.Generator, noise: Pixels, truth: Pixels) -> tuple[Pixels, Pixels]:
    """The noise and the truth, as such a camera's software gives them."""
    colour = rng.choice(len(_SITES), p=[0.45, 0.25, 0.3])
    sites, bilinear = _SITES[colour], colour < len(_BILINEAR) and chance(rng, 0.2)
    kernel = _BILINEAR[colour] if bilinear else _low_pass(rng)
    if not bilinear:  # better methods borrow from the other colours
        sites = sites + (1 - sites) * rng.uniform(0, 0.45)
    sites = np.roll(sites / sites.mean(), rng.integers(2, size=2).tolist(), (0, 1))
    rows, columns = (np.arange(length) % 2 for length in noise.shape)
    soft = _convolved(noise * sites[np.ix_(rows, columns)], kernel)
    spread = soft.std()
    for signs, least, most in ((1 - 2 * columns, 0.6, 1.5), (1 - 2 * rows[:, None], 1.5, 4)):
        if not bilinear and chance(rng, 0.7):  # smoothed colour leaves blotches, small and large
            chroma = _convolved(noise * signs.astype(np.float32), kernel)
            blotches = ndimage.gaussian_filter(chroma, log_uniform(rng, least, most))
            soft += (
                blotches * rng.uniform(0.1, 0.5 + 0.3 / least) * spread / (blotches.std() + 1e-9)
            )
    if chance(rng, 0.45):
        soft += log_uniform(rng, 0.03, 0.3) * rng.permuted(soft, axis=0)
    return soft, _convolved(truth, kernel)
