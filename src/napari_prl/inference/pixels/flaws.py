"""Which pixels of a box measure no light, or only a lower bound of it. Small enough to keep."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from napari_prl.inference.pixels.prepared import Prepared


class Flaws(NamedTuple):
    """`bits` packs two masks, missing and saturated; it is None if both are empty."""

    bits: NDArray[np.uint8] | None
    floor: float

    @classmethod
    def of(cls, pixels: Prepared) -> Self:
        masks = np.stack([np.isnan(pixels.measured()), pixels.saturated()]).reshape(2, -1)
        return cls(np.packbits(masks, 1) if masks.any() else None, pixels.limits.floor)

    @property
    def nbytes(self) -> int:
        return 256 + (0 if self.bits is None else self.bits.nbytes)

    def at(self, places: NDArray[np.intp]) -> NDArray[np.bool_]:
        """The two masks at flat places in the box."""
        if self.bits is None:
            return np.zeros((2, len(places)), bool)
        return self.bits[:, places >> 3] & (128 >> (places & 7)) > 0
