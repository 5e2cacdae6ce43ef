"""The Measure dock's background work. What has not changed is taken from the earlier answer."""

from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from napari_prl.inference.image_posterior import KEPT_PIXELS
from napari_prl.measure.footprints import RawMeans
from napari_prl.measure.outlines import region_inside
from napari_prl.measure.peaks import peak_table
from napari_prl.measure.profiles import DRAWS, Profile, kymograph, measure_profile
from napari_prl.measure.regions import Region, Regions
from napari_prl.measure.traces import RegionsIn, Traces, ratio_table, raw_traces, region_table
from napari_prl.results.selection import with_units
from napari_prl.widgets.common.values import Work
from napari_prl.widgets.measure import figures
from napari_prl.widgets.measure.answer import Answer, Question, pairs_of
from napari_prl.widgets.measure.channels import Channel
from napari_prl.widgets.measure.charts import axis_of
from napari_prl.widgets.measure.shapes import Drawn, Outline, Painted

_MOST_LINES = 24  # each profile holds megabytes of sampled curves

type Step[T] = Generator[float | None, None, T]


class _Measuring:
    def __init__(self, question: Question, draws: int, earlier: dict[Any, Any]) -> None:
        self.answer, self._draws, self._earlier = Answer(question), draws, earlier
        self._settings, self._channels = question.settings, question.channels

    def _kept[T](self, key: object, make: Callable[[], T]) -> T:
        if key not in self._earlier:
            self._earlier[key] = make()
        return self.answer.kept.setdefault(key, self._earlier[key])

    def _complain(self, number: int, problem: object) -> None:
        self.answer.problems.append(f"{self.answer.name(number)}: {problem}")

    def run(self) -> Step[Answer]:
        answer, rois = self.answer, self.answer.question.rois
        if isinstance(rois, Drawn):
            answer.names = dict(enumerate(rois.names, 1))
            for number, outline in rois.outlines(self._channels[0]):
                if isinstance(outline, str):
                    self._complain(number, outline)
                else:
                    answer.outlines[number] = outline
        yield from self._profiles()
        if answer.draws == DRAWS:
            yield from self._peaks()
        try:
            yield from self._regions()
        except ValueError as error:
            answer.problems.insert(0, str(error))
        if self._settings.plot == "Kymograph":
            yield from self._kymograph()
        answer.problems = list(dict.fromkeys(answer.problems))
        return answer

    def _lines(self) -> list[int]:
        """The selected ones first."""
        lines = [number for number, outline in self.answer.outlines.items() if outline.is_path]
        return sorted(lines, key=lambda number: number not in self.answer.question.selected)

    def _profile(self, channel: Channel, line: Outline) -> Profile:
        key = channel.result, channel.plane, channel.scale, line
        draws = DRAWS if (*key, DRAWS) in self._earlier else self._draws
        arguments = channel.result.photometry, channel.plane, line.points, line.width
        return self._kept(
            (*key, draws),
            lambda: measure_profile(*arguments, to_physical=channel.scale, draws=draws),
        )

    def _profiles(self) -> Step[None]:
        answer, lines = self.answer, self._lines()
        if len(lines) > _MOST_LINES:
            answer.problems.append(
                f"{_MOST_LINES} of the {len(lines)} lines are measured. Select those that you want."
            )
        for channel in self._channels if lines else ():
            yield from _prepared(channel)
            for number in sorted(lines[:_MOST_LINES]):
                yield None
                try:
                    profile = self._profile(channel, answer.outlines[number])
                except ValueError as error:
                    self._complain(number, error)
                    continue
                table = profile.table(self._settings.level, self._settings.band)
                answer.profiles[number, channel] = profile, table
                answer.draws = min(answer.draws, profile.deviations.shape[1])
                if table["mean"].isna().any():
                    self._complain(number, "part of it is off the data, and left out.")

    def _peaks(self) -> Step[None]:
        peaks = []
        for (number, channel), (profile, _) in self.answer.profiles.items():
            yield None
            try:
                peak = peak_table(profile, self._settings.level).reset_index()
            except ValueError as error:
                problem = str(error)
            else:
                units = ["", channel.unit, channel.unit]
                peaks.append(peak.assign(shape=number, channel=channel.name, unit=units))
                problem = "its top is flat or dented, so it may be two." * bool(
                    peak["may_be_two"].any()
                )
            if problem and self._settings.plot == "Profiles":
                self._complain(number, problem)
        self.answer.peaks = pd.concat(peaks, ignore_index=True) if peaks else pd.DataFrame()

    def _areas(self) -> Iterator[Region]:
        bounds = self._channels[0].result.posterior.bounds
        for number, outline in self.answer.outlines.items():
            if not outline.is_path:
                _, kind, rings = outline.roi("")
                finding = partial(region_inside, 0, kind, rings, bounds)
                region = self._kept((outline, bounds), finding)
                if region is None:
                    self._complain(number, "It is outside the image, or holds no pixel.")
                else:
                    yield region._replace(label=number)

    def _of_outlines(
        self, channel: Channel, areas: list[Region]
    ) -> Step[tuple[list[int], RawMeans]]:
        """Each outline's trace is kept by itself, so that dragging one measures only that one."""
        keys = {
            area.label: (channel.result, channel.rest, self.answer.outlines[area.label])
            for area in areas
        }
        if (new := Regions([one for one in areas if keys[one.label] not in self._earlier])).members:
            labels, raw = yield from raw_traces(
                channel.result.photometry, channel.planes(), lambda _: new
            )
            columns = np.moveaxis(raw.stacked(), -1, 0)
            self._earlier |= {
                keys[n]: column.copy() for n, column in zip(labels, columns, strict=True)
            }
        self.answer.kept |= {key: self._earlier[key] for key in keys.values()}
        return list(keys), RawMeans(*np.stack([self._earlier[key] for key in keys.values()], -1))

    def _of_labels(self, channel: Channel, painted: Painted) -> Step[tuple[list[int], RawMeans]]:
        place = painted.key, painted.index(channel), channel.matrix.tobytes()
        if (key := (channel.result, channel.rest, place)) not in self._earlier:
            work = raw_traces(
                channel.result.photometry, channel.planes(), painted.regions_in(channel)
            )
            self._earlier[key] = yield from work
        return self.answer.kept.setdefault(key, self._earlier[key])

    def _regions(self) -> Step[None]:
        settings, rois, areas = self._settings, self.answer.question.rois, list(self._areas())
        if isinstance(rois, Drawn) and not areas:
            return
        traces, regions_in = dict[Channel, Traces](), dict[Channel, RegionsIn]()
        for channel in self._channels:
            if isinstance(rois, Painted):
                labels, raw = yield from self._of_labels(channel, rois)
                regions_in[channel] = _only(set(labels), rois.regions_in(channel))
            else:
                labels, raw = yield from self._of_outlines(channel, areas)
                regions_in[channel] = lambda _: Regions(areas)
            photometry, names = channel.result.photometry, self.answer.names
            traces[channel] = Traces.of(
                photometry, channel.planes(), labels, names, raw, settings.level
            )
        first, tables = self._channels[0], dict[str, pd.DataFrame]()
        if settings.quantity == "ratio":
            if (pair := pairs_of(self._channels).get(settings.pair or "")) is None:
                raise ValueError("A ratio needs two channels. Show both, and tick All channels.")
            tables[str(settings.pair)] = ratio_table(
                traces[pair[0]], traces[pair[1]], settings.subtracted
            )
        elif settings.baseline and first.along is None:
            raise ValueError("dF/F needs a time-lapse. If this is one, set its axes in Denoise.")
        for channel in () if tables else self._channels:
            yield None
            alone = (
                (channel.result.posterior, regions_in[channel]) if channel.along is None else None
            )
            tables[channel.name] = region_table(
                traces[channel], settings.subtracted, settings.baseline, alone
            )
        table = pd.concat(tables, names=["channel"]).reset_index(0).reset_index(drop=True)
        self.answer.regions = with_units(table, first.image, first.along)
        if settings.quantity != "raw" and settings.subtracted is None:
            self.answer.problems.append(
                "No background is subtracted, so any camera offset counts as light. Select an ROI "
                "that holds no cell, and press Background."
            )
        self.answer.problems += [
            f"{channel.name}: {finding.sentence}"
            for channel in self._channels
            for finding in channel.result.photometry.findings(channel.plane)
        ]

    def _kymograph(self) -> Step[None]:
        measured = [
            number
            for number in self._lines()
            if (number, self._channels[0]) in self.answer.profiles
        ]
        if not measured or self._channels[0].along is None:
            self.answer.problems.insert(0, "A kymograph needs a line on a time-lapse or a z-stack.")
            return
        line, tables, level = self.answer.outlines[measured[0]], [], self._settings.level
        keys = [(one.result, one.rest, one.scale, line, level) for one in self._channels]
        if self.answer.draws < DRAWS and not all(key in self._earlier for key in keys):
            return  # the line is still being dragged
        for channel, key in zip(self._channels, keys, strict=True):
            if key not in self._earlier:
                photometry, planes = channel.result.photometry, channel.planes()
                work = kymograph(photometry, planes, line.points, line.width, channel.scale, level)
                self._earlier[key] = yield from work
            table = self.answer.kept.setdefault(key, self._earlier[key])
            table = table.assign(shape=measured[0], channel=channel.name, unit=channel.unit)
            tables.append(with_units(table, channel.image, channel.along))
        self.answer.kymograph = pd.concat(tables, ignore_index=True)
        look = axis_of(self.answer), *(channel.name for channel in self._channels)
        self.answer.picture = self._kept(
            (*keys, look), lambda: figures.picture(figures.kymograph_figure(self.answer), 130)
        )


def _only(labels: set[int], regions_in: RegionsIn) -> RegionsIn:
    """A label that is painted in mid-work waits for the next answer."""
    return lambda plane: Regions([one for one in regions_in(plane).members if one.label in labels])


def _prepared(channel: Channel) -> Step[None]:
    """Keep a whole plane's posterior if it fits, so that dragging never waits for the network."""
    posterior = channel.result.posterior
    if posterior.bounds.area <= KEPT_PIXELS and not posterior.is_ready(
        channel.plane, posterior.bounds
    ):
        for done, _ in enumerate(posterior.sweep([channel.plane], joint=True, keep=True), 1):
            yield done / len(posterior.tiles)


def answer(question: Question, draws: int, kept: dict[Any, Any]) -> Work:
    """Returns an `Answer`. `kept` is added to as it goes, so that cancelling loses little."""
    return (yield from _Measuring(question, draws, kept).run())
