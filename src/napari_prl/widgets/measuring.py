"""The Measure dock's background work, and its tables."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

import pandas as pd

from napari_prl.inference.axes import Plane
from napari_prl.inference.image_posterior import KEPT_PIXELS, ImagePosterior
from napari_prl.measure.peaks import peak_table
from napari_prl.measure.profiles import DRAWS, Band, Profile, measure_profile
from napari_prl.measure.regions import Region, by_tile, region_table
from napari_prl.widgets.panel import Work
from napari_prl.widgets.shapes import Outline

QUICK_DRAWS = 256  # while dragging; the full number follows when the hand rests
_REGIONS_AT_ONCE = 200


@dataclass(frozen=True)
class Question:
    """What to measure. `scale` takes a (y, x) step in pixels to `unit`."""

    posterior: ImagePosterior
    name: str
    outlines: tuple[Outline, ...]
    scale: tuple[tuple[float, ...], ...]
    unit: str
    level: float
    band: Band
    problems: tuple[str, ...]
    labelled: tuple[Plane, Iterable[Region]] | None = None


@dataclass
class Answer:
    """Profiles and their tables by outline, then peaks and regions with a row for each."""

    question: Question
    draws: int
    profiles: dict[Outline, tuple[Profile, pd.DataFrame]] = field(default_factory=dict)
    peaks: pd.DataFrame = field(default_factory=pd.DataFrame)
    regions: pd.DataFrame = field(default_factory=pd.DataFrame)
    problems: list[str] = field(default_factory=list)

    def table(self, which: str) -> pd.DataFrame:
        """ "Profiles", "Peaks" or "Regions", with what a reader of the file needs to know."""
        question = self.question
        parts = {
            "Profiles": [
                table.assign(
                    shape=line.number, width=line.width, unit=question.unit, plane=_text(line.plane)
                )
                for line, (_, table) in self.profiles.items()
            ],
            "Peaks": [self.peaks],
            "Regions": [self.regions],
        }[which]
        # A spreadsheet would run a cell that starts like a formula.
        names = [
            n if n[:1] not in tuple("=+-@\t\r") else f"'{n}"
            for n in (question.name, question.posterior.engine.model.name)
        ]
        return pd.concat(parts or [pd.DataFrame()]).assign(
            level=question.level, image=names[0], model=names[1]
        )


def _text(plane: Plane) -> str:
    return " ".join(map(str, plane))


def _prepare(posterior: ImagePosterior, planes: set[Plane]) -> Work:
    """Keep whole planes where they fit, so that dragging never waits for the network."""
    for plane in planes if posterior.bounds.area <= KEPT_PIXELS else ():
        if not posterior.is_ready(plane, posterior.bounds):
            yield 0.0
            for done, _ in enumerate(posterior.sweep([plane], joint=True, keep=True), 1):
                yield done / len(posterior.tiles)


def answer(question: Question, draws: int, earlier: Answer | None) -> Work:
    """Measure, reusing the profiles of `earlier` that still hold. Returns an `Answer`."""
    posterior, found = question.posterior, Answer(question, DRAWS, problems=list(question.problems))
    same = (
        earlier
        and earlier.question.posterior is posterior
        and earlier.question.scale == question.scale
    )
    known = (
        {line: profile for line, (profile, _) in earlier.profiles.items()}
        if earlier and same
        else {}
    )
    areas = dict([question.labelled] if question.labelled else [])
    yield from _prepare(posterior, {outline.plane for outline in question.outlines} | set(areas))

    peaks, drawn = [], dict[Plane, list[Region]]()
    for outline in question.outlines:
        yield None  # a chance to cancel
        try:
            if not outline.is_path:
                drawn.setdefault(outline.plane, []).append(outline.region(posterior.bounds))
                continue
            profile = known.get(outline)
            if profile is None or profile.deviations.shape[1] < draws:
                profile = measure_profile(
                    posterior,
                    outline.plane,
                    outline.points,
                    outline.width,
                    to_physical=question.scale,
                    draws=draws,
                )
        except ValueError as error:
            found.problems.append(f"Shape {outline.number}: {error}")
            continue
        table = profile.table(question.level, question.band)
        found.profiles[outline] = profile, table
        found.draws = min(found.draws, profile.deviations.shape[1])
        if table["mean"].isna().any():
            found.problems.append(
                f"Shape {outline.number}: part of it is off the data, and left out."
            )
        if draws == DRAWS:
            try:
                peak = peak_table(profile, question.level).reset_index()
            except ValueError as error:
                found.problems.append(f"Shape {outline.number}: {error}")
            else:
                peak.insert(0, "shape", outline.number)
                peaks.append(
                    peak.assign(unit=["", question.unit, question.unit], plane=_text(outline.plane))
                )
        else:
            found.draws = draws

    tables = []
    for plane, wanted in (areas | drawn).items():
        regions, parts = list(wanted), []
        order = iter(by_tile(posterior, regions))
        while some := [regions[index] for index in islice(order, _REGIONS_AT_ONCE)]:
            parts.append(region_table(posterior, plane, some, question.level))
            yield None
        if parts:
            tables.append(pd.concat(parts).sort_values("label").assign(plane=_text(plane)))
    found.peaks, found.regions = (
        pd.concat(t, ignore_index=True) if t else pd.DataFrame() for t in (peaks, tables)
    )
    return found
