"""Gathering what a tile needs: its own pixels, and the sums of its neighbouring planes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from napari_prl.inference.axes import Plane
from napari_prl.inference.pixels.prepared import Prepared
from napari_prl.inference.pixels.survey import Limits, combine, survey
from napari_prl.inference.plan import Plan
from napari_prl.model.neighbours import GROUPS, NO_PLANES, Neighbours, Total
from napari_prl.model.tiles import Box
from napari_prl.recent import Recent

_TOTALS_BYTES = 192 * 2**20
_TOTALS_IN_A_WINDOW = 96  # how many are used between a sum's first use and its last


class Window(NamedTuple):
    """What the network is given for the tile `core`: the pixels of `box`, and their context."""

    pixels: Prepared
    neighbours: Neighbours | None
    box: Box
    core: Box

    def part(self, box: Box, core: Box) -> "Window":
        """The window of a smaller tile."""
        slices = box.inside(self.box).slices
        neighbours = self.neighbours and self.neighbours.crop(*slices)
        return Window(self.pixels.crop(*slices), neighbours, box, core)


def assemble(
    plan: Plan,
    plane: Plane,
    tile: Box,
    prepared: Mapping[Plane, Prepared],
    totals: Recent[Total] | None = None,
) -> Window:
    """A tile's window, from the `prepared` box of each plane that the plan names.

    A group's sum is that of its halves, and `totals` keeps them. So each step along a stack takes
    a few additions, nothing is ever subtracted, and the digits do not depend on where it began.
    """

    def total(planes: tuple[Plane, ...]) -> Total:
        if len(planes) < 2:
            return Total.of(prepared[planes[0]].values) if planes else NO_PLANES
        if totals and (found := totals.get((planes, tile))):
            return found
        half = len(planes) // 2
        found = total(planes[:half]).plus(total(planes[half:]))
        return totals.put((planes, tile), found) if totals else found

    # A plane that was saved twice holds no more photons, and its noise would pass for detail.
    distinct: dict[int, int] = {}
    window = plan.window(plane)
    for offset, other in window.items():
        distinct.setdefault(prepared[other].limits.digest, offset)
    box, neighbours = plan.box(tile), None
    if len(usable := set(distinct.values())) > 1:
        groups = (tuple(window[offset] for offset in group if offset in usable) for group in GROUPS)
        neighbours = Neighbours.of(list(map(total, groups)), box.shape)
    return Window(prepared[plane], neighbours, box, tile)


class Windows:
    """Reads and prepares planes as the plan asks for them, and keeps about one window's worth.

    `look_ahead` is how many planes may be read before they are used.
    """

    def __init__(self, source: Any, plan: Plan, look_ahead: int) -> None:
        self._source, self._plan = source, plan
        self._limits: dict[Plane, Limits] = {}
        areas = [plan.box(tile).area for tile in plan.tiles]
        plane_bytes = 4 * (sum(areas) if plan.holds_whole_planes else max(areas))
        held = 0 if plan.context is None else 2 * plan.reach + 2
        self._prepared = Recent[Prepared](held * len(areas) if plan.holds_whole_planes else held)
        self._totals = Recent[Total](
            min(_TOTALS_IN_A_WINDOW * plane_bytes, _TOTALS_BYTES), lambda some: some.values.nbytes
        )
        self._bands = Recent[NDArray[Any]](held + look_ahead)

    def raw(self, plane: Plane, box: Box) -> NDArray[Any]:
        """A box of raw pixels: from the whole plane or a band of it, if the rest will be needed."""
        plan = self._plan
        if plan.holds_whole_planes:
            band = plan.bounds
        elif plan.context is None:
            band = Box(box.top, 0, box.bottom, plan.bounds.right)
        else:
            return plan.layout.read(self._source, plane, *box.slices)
        if (pixels := self._bands.get((plane, band))) is None:
            pixels = plan.layout.read(self._source, plane, *band.slices)
            self._bands.put((plane, band), pixels)
        return pixels[box.inside(band).slices]

    def limits(self, plane: Plane) -> Limits:
        if plane not in self._limits:
            surveys = (survey(self.raw(plane, tile), tile) for tile in self._plan.tiles)
            self._limits[plane] = combine(surveys, self._plan.bounds.shape)
        return self._limits[plane]

    def read(self, plane: Plane, tile: Box) -> None:
        """Do the reading for a tile, which takes no torch, so that another thread can."""
        for other in self._plan.window(plane).values():
            self.limits(other)
        if self._plan.context is None:
            self.raw(plane, self._plan.box(tile))

    def prepared(self, plane: Plane, box: Box) -> Prepared:
        limits = self.limits(plane)
        return Prepared.of(self.raw(plane, box), box, limits)

    def get(self, plane: Plane, tile: Box) -> Window:
        box, prepared = self._plan.box(tile), {}
        for other in sorted(self._plan.window(plane).values()):  # the hindmost is dropped first
            found = self._prepared.get((other, tile)) or self.prepared(other, box)
            prepared[other] = self._prepared.put((other, tile), found)
        return assemble(self._plan, plane, tile, prepared, self._totals)

    def release(self) -> None:
        """Drop the pixels that are held."""
        for held in (self._bands, self._prepared, self._totals):
            held.clear()
