"""Layer data that is computed plane by plane as it is looked at."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from napari_prl.inference.axes import Layout, Plane
from napari_prl.inference.image_posterior import ImagePosterior
from napari_prl.inference.patch import Map
from napari_prl.recent import Recent

_KEPT_BYTES = 2**29
_AHEAD = 4  # planes


class PlaneStore:
    """The maps of the planes last looked at.

    Attributes
    ----------
    is_drawing : whether a request for these planes is the viewer's, which must not wait.
    paused : while set, the viewer's requests start no work.
    on_ready, on_error : are called from another thread, for planes that were wanted.
    """

    def __init__(
        self, posterior: ImagePosterior, names: Sequence[str], level: float, samples: int
    ) -> None:
        self.posterior, self._request = posterior, (names, level, samples)
        self.is_drawing: Callable[[list[Plane]], bool] = lambda _: False
        self.paused = False
        self.on_ready: Callable[[], object] = lambda: None
        self.on_error: Callable[[str], object] = lambda _: None
        plane_bytes = 4 * posterior.bounds.area * (len(names) + samples)
        self.capacity = max(4, _KEPT_BYTES // plane_bytes)
        self._planes = Recent[dict[str, Map]](self.capacity)
        self._wanted, self._thread = list[Plane](), ThreadPoolExecutor(1, "napari-prl")

    def kept(self, plane: Plane) -> dict[str, Map] | None:
        return self._planes.get(plane)

    def computing(self, plane: Plane) -> Iterator[None]:
        """Compute and keep a plane, yielding after each tile."""
        names, level, samples = self._request
        arrays = Layout.of(self.posterior.bounds.shape).blank_maps(names, samples)
        for _, tile, maps in self.posterior.maps(names, level, [plane], samples=samples, keep=True):
            for name, values in maps.items():
                arrays[name][..., *tile.slices] = values
            if tile == self.posterior.tiles[-1]:
                self._planes.put(plane, arrays)
            yield

    def get(self, plane: Plane) -> dict[str, Map]:
        while (maps := self.kept(plane)) is None:
            list(self.computing(plane))
        return maps

    def _beyond(self, planes: list[Plane]) -> list[Plane]:
        """The next few planes in the direction from those that were wanted before."""
        if len(planes) != 1 or not self._wanted or self.capacity <= 2 * _AHEAD:
            return []
        direction = np.sign(np.subtract(planes[0], self._wanted[0]))
        places = planes[0] + np.arange(1, _AHEAD + 1)[:, None] * direction
        inside = ((places >= 0) & (places < self.posterior.layout.stack_shape)).all(1)
        return list(map(tuple, places[inside].tolist()))

    def want(self, planes: list[Plane], awaited: bool) -> None:
        """Compute these in the background and look ahead, instead of any earlier request."""
        if planes and planes != self._wanted and not self.paused:
            ahead, self._wanted = self._beyond(planes), planes
            self._thread.submit(self._fetch, planes, ahead, awaited)

    def _fetch(self, planes: list[Plane], ahead: list[Plane], awaited: bool) -> None:
        try:
            for plane in (*planes, *ahead):
                steps = self.computing(plane) if self.kept(plane) is None else ()
                for _ in itertools.chain([None], steps):
                    if planes is not self._wanted or not threading.main_thread().is_alive():
                        return
                if awaited and plane == planes[-1]:
                    self.on_ready()
        except Exception as error:
            self.on_error(f"Plane {plane} could not be denoised: {error}")


class OnDemand:
    """One map of a stack. Indexing it gives true values, waiting for the network if it must.

    Only the viewer is not kept waiting: what is on show is NaN until it is ready.
    """

    dtype = np.dtype(np.float32)

    def __init__(self, store: PlaneStore, name: str, samples: int = 0) -> None:
        self.store, self._name = store, name
        layout, extra = store.posterior.layout, (samples,) * (name == "samples")
        self._layout = Layout((*extra, *layout.shape), "Q" * len(extra) + layout.axes)
        self.shape, self.ndim, self.size = (
            self._layout.shape,
            len(self._layout.shape),
            self._layout.size,
        )

    def __deepcopy__(self, _: object) -> "OnDemand":
        """It cannot be changed, so a duplicate of its layer shares it."""
        return self

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self._read(..., waiting=True), dtype)

    def __getitem__(self, key: Any) -> Any:
        return self._read(key, waiting=False)

    def _read(self, key: Any, waiting: bool) -> Any:
        parts = list(key) if isinstance(key, tuple) else [key]
        gap = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
        parts[gap : gap + 1] = [slice(None)] * (self.ndim - len(parts) + (gap < len(parts)))
        chosen = [np.arange(n)[part] for n, part in zip(self.shape, parts, strict=True)]
        indices = [np.atleast_1d(c) for c in chosen]
        out = np.full([len(i) for i in indices], np.nan, np.float32)
        layout, stacked = self._layout, self._name == "samples"
        window: Any = np.ix_(*(indices[axis] for axis in layout.yx))
        if all(isinstance(parts[axis], slice) for axis in layout.yx):
            window = tuple(parts[axis] for axis in layout.yx)
        wanted = list(itertools.product(*(indices[axis].tolist() for axis in layout.others)))
        planes, store = list(dict.fromkeys(index[stacked:] for index in wanted)), self.store
        drawing = not waiting and store.is_drawing(planes)
        awaited = not all(map(store.kept, planes))
        places = np.ndindex(*(out.shape[axis] for axis in layout.others))
        for place, index in zip(places, wanted, strict=True):
            if maps := (store.kept if drawing else store.get)(index[stacked:]):
                layout.planar(out)[place] = maps[self._name][*index[:stacked], *window]
        if drawing and len(planes) <= store.capacity:
            store.want(planes, awaited)
        elif drawing and not store.paused:
            store.on_error("This view spans more planes than fit in memory. Save the results.")
        return out.reshape([len(c) for c in chosen if c.ndim])
