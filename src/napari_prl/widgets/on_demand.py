"""Layer data that is computed plane by plane as it is looked at."""

import itertools
import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from cachetools import LRUCache
from napari.utils.notifications import show_error
from qtpy.QtCore import QThread

from napari_prl.inference.axes import Layout, Plane
from napari_prl.inference.image_posterior import ImagePosterior
from napari_prl.inference.patch import Map
from napari_prl.widgets.panel import Mailbox

_KEPT_BYTES = 2**29


class PlaneStore:
    """The maps of the planes last looked at. `on_ready` runs on the GUI thread for new ones."""

    def __init__(
        self, posterior: ImagePosterior, names: Sequence[str], level: float, samples: int
    ) -> None:
        self.posterior, self._request = posterior, (names, level, samples)
        self.on_ready: Callable[[], object] = lambda: None
        plane_bytes = 4 * posterior.bounds.area * (len(names) + samples)
        self.capacity = max(4, _KEPT_BYTES // plane_bytes)
        self._planes = LRUCache[Plane, dict[str, Map]](self.capacity)
        self._lock, self._wanted = threading.Lock(), list[Plane]()
        self._mailbox, self._thread = Mailbox(), ThreadPoolExecutor(1, "napari-prl")

    def kept(self, plane: Plane) -> dict[str, Map] | None:
        with self._lock:
            return self._planes.get(plane)

    def computing(self, plane: Plane) -> Iterator[None]:
        """Compute and keep a plane, yielding after each tile."""
        names, level, samples = self._request
        arrays = Layout.of(self.posterior.bounds.shape).blank_maps(names, samples)
        for _, tile, maps in self.posterior.maps(names, level, [plane], samples=samples, keep=True):
            for name, values in maps.items():
                arrays[name][..., *tile.slices] = values
            yield
        with self._lock:
            self._planes[plane] = arrays

    def get(self, plane: Plane) -> dict[str, Map]:
        while (maps := self.kept(plane)) is None:
            list(self.computing(plane))
        return maps

    def want(self, planes: list[Plane]) -> None:
        """Compute these in the background, instead of any that were wanted before."""
        if planes != self._wanted:
            self._wanted = planes
            # Posted, so that only the last of several wishes in one turn of the event loop counts.
            if planes:
                self._mailbox.post(self._thread.submit, self._fetch, planes)

    def _fetch(self, planes: list[Plane]) -> None:
        try:
            for plane in planes:
                steps = self.computing(plane) if self.kept(plane) is None else ()
                for _ in itertools.chain([None], steps):
                    if planes is not self._wanted or not threading.main_thread().is_alive():
                        return
            self._mailbox.post(self._arrived, planes)
        except Exception as error:
            self._mailbox.post(show_error, f"Plane {plane} could not be denoised: {error}")

    def _arrived(self, planes: list[Plane]) -> None:
        if planes is self._wanted:
            self._wanted = []
        self.on_ready()

    def on_gui_thread(self) -> bool:
        return QThread.currentThread() == self._mailbox.thread()


class OnDemand:
    """One map of a stack. Indexing it gives true values, waiting for the network if it must.

    Only napari's own drawing is not kept waiting: it gets NaN, and a refresh when the plane
    is ready.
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

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self[...], dtype)

    def __getitem__(self, key: Any) -> Any:
        parts = list(key) if isinstance(key, tuple) else [key]
        gap = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
        parts[gap : gap + 1] = [slice(None)] * (self.ndim - len(parts) + (gap < len(parts)))
        chosen = [np.arange(n)[part] for n, part in zip(self.shape, parts, strict=True)]
        indices = [np.atleast_1d(c) for c in chosen]
        out = np.full([len(i) for i in indices], np.nan, np.float32)
        layout, stacked = self._layout, self._name == "samples"
        drawing = (
            sys._getframe(1).f_globals["__name__"].endswith("._slice")
            and self.store.on_gui_thread()
        )
        window, missing = np.ix_(*(indices[axis] for axis in layout.yx)), dict[Plane, None]()
        if all(isinstance(parts[axis], slice) for axis in layout.yx):
            window = tuple(parts[axis] for axis in layout.yx)
        for place in np.ndindex(*(out.shape[axis] for axis in layout.others)):
            index = tuple(int(indices[a][i]) for a, i in zip(layout.others, place, strict=True))
            plane = index[stacked:]
            if maps := self.store.kept(plane) if drawing else self.store.get(plane):
                layout.planar(out)[place] = maps[self._name][*index[:stacked], *window]
            else:
                missing[plane] = None
        if drawing and math.prod(out.shape[axis] for axis in layout.others) <= self.store.capacity:
            self.store.want(list(missing))
        elif missing:
            show_error(
                "This view spans more planes than fit in memory. Save the results and open those."
            )
        return out.reshape([len(c) for c in chosen if c.ndim])
