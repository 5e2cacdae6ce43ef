"""What can be measured on a result. pandas and the rest load at the first measurement."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from napari_prl.inference.axes import Layout, PlaneLike
from napari_prl.inference.image_posterior import KEPT_PIXELS, ImagePosterior
from napari_prl.inference.patch import check_level
from napari_prl.io.image import Image
from napari_prl.progress import finish

if TYPE_CHECKING:
    import pandas as pd

    from napari_prl.measure.photometry import Photometry
    from napari_prl.measure.profiles import Band, Profile
    from napari_prl.measure.traces import Baseline
    from napari_prl.results.check import Check


class Measurable:
    """Places are in pixels. On a stack, `plane` has an index for each axis other than Y and X."""

    image: Image
    layout: Layout
    level: float
    posterior: ImagePosterior
    photometry: "Photometry"
    has_model = True

    def _level(self, level: float | None) -> float:
        return self.level if level is None else check_level(level)

    def _scale(self) -> tuple[ArrayLike, str]:
        """What takes a step in pixels to a physical one, and that one's unit."""
        _ = self.posterior  # a stored result says here what it lacks
        if not {"Y", "X"} <= self.image.steps.keys():
            return np.eye(2), "px"
        return np.diag([self.image.steps[axis] for axis in "YX"]), "µm"

    def _profile(
        self, points: ArrayLike, width: int, plane: PlaneLike, draws: int, seed: int
    ) -> tuple["Profile", str]:
        from napari_prl.measure.profiles import measure_profile

        scale, unit = self._scale()
        profile = measure_profile(
            self.photometry,
            self.layout.plane(plane),
            points,
            width,
            to_physical=scale,
            draws=draws,
            seed=seed,
        )
        return profile, unit

    def profile(
        self,
        points: ArrayLike,
        width: int = 1,
        *,
        plane: PlaneLike = None,
        band: "Band" = "pointwise",
        level: float | None = None,
        draws: int = 2000,
        seed: int = 0,
    ) -> "pd.DataFrame":
        """The intensity along a line or polyline through (y, x) `points`, averaged across `width`.

        A "pointwise" `band` holds the truth at each point with probability `level`; a
        "simultaneous" one holds the whole curve. Points that reach outside the image are NaN.

        Returns
        -------
        DataFrame
            distance; observed, observed_lower and observed_upper (the raw pixels, unbiased); mean,
            lower and upper (the posterior); y, x, band, check. Distance is in micrometres if the
            image is calibrated and in pixels if not, as `attrs["unit"]` says.
        """
        profile, unit = self._profile(points, width, plane, draws, seed)
        table = profile.table(self._level(level), band)
        table.attrs = {"unit": unit, "level": self._level(level), "band": band}
        return table

    def kymograph(
        self,
        points: ArrayLike,
        width: int = 1,
        *,
        along: int | str = "T",
        plane: PlaneLike = None,
        level: float | None = None,
    ) -> "pd.DataFrame":
        """A line's `profile` in every plane `along` an axis. `plane` indexes the axes that remain.

        Returns
        -------
        DataFrame
            index, time (s) or depth (µm), and the columns of `profile`.
        """
        from napari_prl.measure.profiles import kymograph
        from napari_prl.results.selection import with_units

        scale, unit = self._scale()
        planes = self.layout.along(along, plane)
        work = kymograph(self.photometry, planes, points, width, scale, self._level(level))
        table = with_units(finish(work), self.image, along)
        table.attrs = {"unit": unit, "level": self._level(level)}
        return table

    def peak(
        self,
        points: ArrayLike,
        width: int = 1,
        *,
        plane: PlaneLike = None,
        level: float | None = None,
        draws: int = 2000,
        seed: int = 0,
    ) -> "pd.DataFrame":
        """The highest peak of a profile whose two ends lie on the background.

        Returns
        -------
        DataFrame
            Rows height (above the ends), position and fwhm; columns estimate, lower, upper, and
            may_be_two, which is True for a top that is flat or dented.
        """
        from napari_prl.measure.peaks import peak_table

        profile, unit = self._profile(points, width, plane, draws, seed)
        table = peak_table(profile, self._level(level))
        table.attrs = {"unit": unit, "level": self._level(level)}
        return table

    def regions(
        self,
        labels: Any,
        *,
        plane: PlaneLike = None,
        along: int | str | None = None,
        background: Any = None,
        baseline: "Baseline | None" = None,
        level: float | None = None,
        denoised: bool | None = None,
    ) -> "pd.DataFrame":
        """The unbiased intensity of each region, from its raw pixels and the fitted noise.

        Parameters
        ----------
        labels : array, the path of a label image or of Fiji's ROIs, or a dict of `Roi` by label
            One plane for all, or one for each plane. 0 is outside every region.
        along : an axis by its letter or number, optional
            Follow the regions along it. `plane` then indexes the axes that remain.
        background : a label, optional
            That region's mean is subtracted in each plane, and it gets no row of its own.
        baseline : slice or list of frames, optional
            With `along`, the resting frames for dF/F.
        denoised : bool, optional
            Add the posterior's figures. By default they are left out only of traces through an
            image past 4 megapixels, as they need the network on every plane.

        Returns
        -------
        DataFrame
            label, area (pixels), mean, lower, upper, integrated, integrated_lower,
            integrated_upper; observed (the mean before any subtraction); denoised,
            denoised_lower, denoised_upper; saturated and missing (pixels); check. Where they
            apply: area_um2, index, time (s) or depth (µm), background, dff, dff_lower, dff_upper
            and unbounded.
        """
        from napari_prl.measure.traces import region_table, trace
        from napari_prl.results import selection

        if baseline is not None and along is None:
            raise ValueError('A baseline needs an axis to follow. Add along="T".')
        planes = selection.chosen_planes(self.layout, plane, along)
        regions_in = selection.regions_by_plane(self.layout, labels, along)
        traces = trace(self.photometry, planes, regions_in, self._level(level))
        if denoised is None:
            denoised = self.has_model and (along is None or self.layout.size <= KEPT_PIXELS)
        posterior = (self.posterior, regions_in) if denoised else None
        table = selection.with_units(
            region_table(traces, background, baseline, posterior), self.image, along
        )
        table.attrs = {"level": traces.level}
        return table

    def ratio(
        self,
        labels: Any,
        numerator: int | str,
        denominator: int | str,
        *,
        plane: PlaneLike = None,
        along: int | str | None = None,
        background: Any = None,
        level: float | None = None,
    ) -> "pd.DataFrame":
        """The ratio of two channels, given by name or number, in each region.

        The other arguments are as for `regions`; `plane` leaves the channel axis out.

        Returns
        -------
        DataFrame
            label, area, ratio, lower, upper, numerator, denominator, and the flags of `regions`.
            Where the denominator may be zero, the bounds are infinite and `unbounded` is True.
        """
        from napari_prl.measure.traces import ratio_table, trace
        from napari_prl.results import selection

        top, bottom = selection.channel_planes(self.image, (numerator, denominator), plane, along)
        regions_in, same = (
            selection.regions_by_plane(self.layout, labels, along),
            dict(zip(bottom, top, strict=True)),
        )
        above = trace(self.photometry, top, regions_in, self._level(level))
        below = trace(self.photometry, bottom, lambda one: regions_in(same[one]), above.level)
        table = selection.with_units(ratio_table(above, below, background), self.image, along)
        table.attrs = {"level": above.level}
        return table

    def probability_brighter(
        self, labels: Any, a: int, b: int, *, plane: PlaneLike = None
    ) -> float:
        """The posterior probability that region `a`'s mean is above that of region `b`."""
        from napari_prl.measure.regions import probability_brighter
        from napari_prl.results.selection import regions_by_plane

        index = self.layout.plane(plane)
        members = regions_by_plane(self.layout, labels, None)(index).members
        regions = {region.label: region for region in members}
        if a == b or not {a, b} <= regions.keys():
            raise ValueError(
                f"a is {a!r} and b is {b!r}; expected two different labels of this plane."
            )
        return probability_brighter(self.posterior, index, regions[a], regions[b])

    def check(self) -> "Check":
        """Do the photons agree with this result? It needs no truth, and looks at a fixed sample."""
        from napari_prl.results.check import Check

        return Check.of(self.photometry, self.image)
