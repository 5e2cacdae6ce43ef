"""What software burns into an image: text, time stamps and scale bars. They have no noise."""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from napari_prl.simulate.draws import Pixels, chance, log_uniform

_CHARACTERS = list(string.ascii_letters + 4 * string.digits + ":.=    ")


def _ink(rng: np.random.Generator, side: int) -> Pixels:
    """How much of each pixel is covered, from 0 to 1."""
    page = Image.new("L" if chance(rng, 0.4) else "1", (side, side))
    pen = ImageDraw.Draw(page)
    for _ in range(rng.integers(1, 4)):
        left, top = rng.uniform(-0.1 * side, 0.8 * side, 2).tolist()
        if chance(rng, 0.7):
            words = "".join(rng.choice(_CHARACTERS, rng.integers(3, 16)))
            pen.text((left, top), words, "white", ImageFont.load_default(log_uniform(rng, 8, 30)))
        else:
            width, height = log_uniform(rng, 10, side), log_uniform(rng, 1, 10)
            pen.rectangle((left, top, left + width, top + height), "white")
    return np.asarray(page.convert("L"), np.float32) / 255


def burn_in(rng: np.random.Generator, pair: Pixels) -> Pixels:
    """A noisy image or stack and its truth, (2, ..., side, side), under the same overlay."""
    low, high = np.nanmin(pair[0]), np.nanmax(pair[0])
    height = log_uniform(rng, 1, 40) if chance(rng, 0.85) else -log_uniform(rng, 0.01, 2)
    ink = _ink(rng, pair.shape[-1])
    return (pair * (1 - ink) + ink * (low + height * (high - low))).astype(np.float32)
