"""What the Measure dock asks, and the tables that it gets."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from napari_prl.measure.profiles import DRAWS, Profile
from napari_prl.results.provenance import of_settings
from napari_prl.widgets.measure.channels import Channel
from napari_prl.widgets.measure.settings import Settings
from napari_prl.widgets.measure.shapes import Drawn, Outline, Painted


def pairs_of(channels: list[Channel]) -> dict[str, tuple[Channel, Channel]]:
    return {f"{a.name} / {b.name}": (a, b) for a in channels for b in channels if a is not b}


@dataclass(frozen=True, eq=False)
class Question:
    """`selected` has the labels of the ROIs that the user has selected."""

    settings: Settings
    channels: list[Channel]
    rois: Drawn | Painted
    selected: frozenset[int]


@dataclass(eq=False)
class Answer:
    """Each table has a row for each channel too.

    Attributes
    ----------
    draws : the fewest sampled curves that any profile has.
    picture : the kymograph, drawn.
    kept : measurements that the next answer may use again.
    """

    question: Question
    draws: int = DRAWS
    outlines: dict[int, Outline] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)
    profiles: dict[tuple[int, Channel], tuple[Profile, pd.DataFrame]] = field(default_factory=dict)
    peaks: pd.DataFrame = field(default_factory=pd.DataFrame)
    regions: pd.DataFrame = field(default_factory=pd.DataFrame)
    kymograph: pd.DataFrame = field(default_factory=pd.DataFrame)
    picture: NDArray[np.uint8] | None = None
    problems: list[str] = field(default_factory=list)
    kept: dict[Any, Any] = field(default_factory=dict)

    def name(self, label: int) -> str:
        name = self.names.get(label, str(label))
        return f"ROI {label}" if name == str(label) else name

    def regions_on_show(self) -> pd.DataFrame:
        if "index" not in self.regions:
            return self.regions
        return self.regions[self.regions["index"] == self.question.channels[0].index]

    def table(self, which: str) -> pd.DataFrame:
        """Regions, Profiles, Peaks or Kymograph, with what a reader of the file needs to know."""
        tables = {"Regions": self.regions, "Peaks": self.peaks, "Kymograph": self.kymograph}
        if which == "Profiles" and self.profiles:
            tables[which] = pd.concat(
                table.assign(
                    shape=number,
                    channel=channel.name,
                    width=self.outlines[number].width,
                    unit=channel.unit,
                    plane=" ".join(map(str, channel.plane)),
                )
                for (number, channel), (_, table) in self.profiles.items()
            ).reset_index(drop=True)
        if (table := tables.get(which)) is None or table.empty:
            raise ValueError(f"There is no table of {which.lower()} to give. Draw an ROI first.")
        settings, channels = self.question.settings, self.question.channels
        sources = {one.name: one for one in channels}
        sources |= {name: pair[0] for name, pair in pairs_of(channels).items()}
        records = {
            name: {"image": one.image.name, **of_settings(one.result.posterior, settings.level)}
            for name, one in sources.items()
        }
        if which == "Regions" and settings.subtracted:
            table = table.assign(background_roi=settings.subtracted)
        return table.join(pd.DataFrame(records).T.assign(level=settings.level), "channel")
