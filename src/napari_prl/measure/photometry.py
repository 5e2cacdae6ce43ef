"""What measuring needs of an image: its pixels, its posterior, and each channel's noise."""

import threading
from collections.abc import Iterator

from napari_prl.inference.axes import Plane
from napari_prl.inference.image_posterior import ImagePosterior
from napari_prl.inference.patch import Map
from napari_prl.measure.evidence import (
    Evidence,
    Moments,
    channel_of,
    sample_places,
    unchanged_share,
)
from napari_prl.measure.findings import Finding, examine
from napari_prl.measure.noise import NoiseModel
from napari_prl.model.tiles import Box
from napari_prl.recent import Recent


class Photometry:
    """Fits a channel's noise, and checks its result, when first asked. Any thread may ask.

    `moments` gives the posterior's mean and variance where they are at hand already.
    """

    def __init__(self, image: ImagePosterior, moments: Moments | None = None) -> None:
        self.image, self._moments = image, moments or self._computed
        self._samples = Recent[list[Evidence]](2)
        self._noise: dict[Plane, NoiseModel | None] = {}
        self._findings: dict[Plane, list[Finding]] = {}
        self._unchanged: dict[Plane, float] = {}
        self._lock = threading.RLock()

    def _computed(self, plane: Plane, box: Box) -> tuple[Map, Map]:
        mean, variance = self.image.part(plane, box).maps(("mean", "variance"), 0.95).values()
        return mean, variance

    def _gather(self, channel: Plane) -> Iterator[Evidence]:
        for place in sample_places(self.image, channel):
            yield Evidence.of(self.image, self._moments, *place)

    def _sample(self, channel: Plane) -> list[Evidence]:
        return self._samples.get(channel) or self._samples.put(channel, list(self._gather(channel)))

    def noise(self, plane: Plane) -> NoiseModel | None:
        """Of the channel that holds `plane`; None if it has next to no measured pixels."""
        channel = channel_of(self.image.layout, plane)
        with self._lock:
            if channel not in self._noise:
                sample = self._sample(channel)
                self._noise[channel] = NoiseModel.fit(self.image, self._moments, sample)
            return self._noise[channel]

    def findings(self, plane: Plane) -> list[Finding]:
        """What the check finds in the channel that holds `plane`."""
        channel = channel_of(self.image.layout, plane)
        with self._lock:
            if channel not in self._findings:
                self._findings[channel] = examine(self._sample(channel))
            return self._findings[channel]

    def unchanged(self, plane: Plane) -> float:
        """The share of that channel's pixels that are left as they came."""
        channel = channel_of(self.image.layout, plane)
        with self._lock:
            if channel not in self._unchanged:
                self._unchanged[channel] = unchanged_share(self._sample(channel))
            return self._unchanged[channel]
