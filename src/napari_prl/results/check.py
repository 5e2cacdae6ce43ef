"""The check that needs no truth, as users get it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from napari_prl.inference.axes import Layout, Plane
from napari_prl.inference.image_posterior import ImagePosterior
from napari_prl.inference.patch import Map
from napari_prl.io.image import Image
from napari_prl.measure.evidence import channels, pooled_axes, sample_places
from napari_prl.measure.findings import Finding
from napari_prl.measure.photometry import Photometry
from napari_prl.model.tiles import Box

_MOST_CHECKED = 8  # channels and positions
_WORTH_TELLING = 0.3  # of the pixels
_UNCHANGED = (
    "{:.0%} of the pixels are left as they came, as their noise is too slight, or too like fine "
    "texture, to remove safely. If it is this detector's noise, fine-tune the model."
)


def checked_channels(layout: Layout) -> list[Plane]:
    every = channels(layout)
    return (
        [every[n * len(every) // _MOST_CHECKED] for n in range(_MOST_CHECKED)]
        if len(every) > _MOST_CHECKED
        else every
    )


def _name(image: Image, layout: Layout, plane: Plane) -> str:
    """Such as "GFP", or "channel 1, position 3"; nothing where there is only one."""
    parts = []
    for axis, index in zip(layout.others, plane, strict=True):
        if layout.shape[axis] > 1 and axis not in pooled_axes(layout):
            letter = layout.axes[axis]
            word = "channel" if letter in "CS" else "position" if letter in "RPM" else "plane"
            named = letter == "C" and image.channel_names and image.channel_names[index]
            parts.append(named or f"{word} {index}")
    return ", ".join(parts)


@dataclass(frozen=True)
class Check:
    """Whether the photons agree with a result, judged on a fixed sample of each channel.

    Attributes
    ----------
    findings : list of str
        What was seen, where, and what to do.
    details : list of Finding
        The same, each with its `kind`, and its `places`: planes and boxes.
    notices : list of str
        What is no fault but may puzzle: that much of an image was left as it came.
    """

    findings: list[str]
    details: list[Finding]
    notices: list[str]
    _photometry: Photometry

    @classmethod
    def of(cls, photometry: Photometry, image: Image) -> Self:
        layout, sentences, details, notices = photometry.image.layout, [], [], []
        for channel in checked_channels(layout):
            name = _name(image, layout, channel)
            where = f"In {name}: " * bool(name)
            for finding in photometry.findings(channel):
                sentences.append(where + finding.sentence)
                details.append(finding)
            if (share := photometry.unchanged(channel)) > _WORTH_TELLING:
                notices.append(where + _UNCHANGED.format(share))
        return cls(sentences, details, notices, photometry)

    @property
    def ok(self) -> bool:
        return not self.findings

    @cached_property
    def gains(self) -> list[float]:
        """Each channel's image units for each photon; NaN where the image cannot tell."""
        models = map(self._photometry.noise, checked_channels(self._photometry.image.layout))
        return [math.nan if noise is None else noise.gain for noise in models]

    @property
    def gain(self) -> Any:
        """Image units for each photon, as fitted: a number, or an array for several channels."""
        return self.gains[0] if len(self.gains) == 1 else np.array(self.gains)

    def sentences(self) -> list[str]:
        """The findings and the notices, or else that all is well."""
        return [*self.findings, *self.notices] or ["The photons agree with the result."]

    def __repr__(self) -> str:
        return "\n".join(self.sentences())


class PassingCheck:
    """Checks a result that is streamed and never held, by keeping the sample as it goes by."""

    def __init__(self, posterior: ImagePosterior) -> None:
        self._posterior, self._kept = posterior, dict[Plane, dict[Box, Map]]()
        for channel in checked_channels(posterior.layout):
            for plane, box in sample_places(posterior, channel):
                self._kept.setdefault(plane, {})[box] = np.empty((2, *box.shape), np.float32)

    def see(self, plane: Plane, tile: Box, maps: dict[str, Map]) -> None:
        for box, kept in self._kept.get(plane, {}).items():
            if (shared := box & tile).area:
                for layer, name in zip(kept, ("mean", "variance"), strict=True):
                    layer[shared.inside(box).slices] = maps[name][shared.inside(tile).slices]

    def finish(self, image: Image) -> Check:
        def moments(plane: Plane, box: Box) -> tuple[Map, Map]:
            return self._kept[plane][box][0], self._kept[plane][box][1]

        return Check.of(Photometry(self._posterior, moments), image)
