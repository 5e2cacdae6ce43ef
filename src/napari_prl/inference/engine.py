"""From windows of pixels, as they come, to posteriors."""

import copy
import threading
from collections.abc import Sequence
from functools import cached_property
from numbers import Integral

import torch
from torch import Tensor

from napari_prl.inference.device import choose_device, full_precision, is_out_of_memory
from napari_prl.inference.patch import LOADINGS, MEAN, OBSERVED, SATURATED, SLOPES, Patch
from napari_prl.inference.plan import Plan
from napari_prl.inference.windows import Window
from napari_prl.model.filters import box_mean
from napari_prl.model.library import ModelLike, default_model, load_model
from napari_prl.model.neighbours import Neighbours
from napari_prl.model.posterior import Posterior
from napari_prl.model.strips import empty

DEFAULT_TILE = 1024
_SMALLEST_RETRY = 64
_FARTHEST = 1000  # times a plane's own range
# torch spreads one pass over all cores. Passes side by side would only multiply the memory.
_ONE_PASS_AT_A_TIME = threading.Lock()


def _ranges(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Each plane's lowest value and its span, (B, 1, 1); 0 and 1 where there are none."""
    low = planes.nan_to_num(torch.inf).amin((1, 2), keepdim=True).nan_to_num(posinf=0)
    span = (planes - low).nan_to_num_(0).amax((1, 2), keepdim=True)
    return low, span.masked_fill_(span == 0, 1)


def _rescaled(neighbours: Neighbours, low: Tensor, span: Tensor) -> Neighbours:
    """On their planes' scale, and without what is so far off it that even a trace would harm."""
    means = neighbours.means.sub_(low[:, None]).div_(span[:, None])
    if max(map(abs, means.aminmax())) < _FARTHEST:
        return neighbours
    near = means.abs() < _FARTHEST
    return Neighbours(torch.where(near, means, 0), neighbours.counts * near)


def _patch(window: Window, posterior: Posterior, index: int, low: Tensor, span: Tensor) -> Patch:
    """One core's posterior, back in the image's units."""
    pixels = window.pixels.crop(*window.core.inside(window.box).slices)
    limits, loadings = pixels.limits, posterior.loadings[index]
    channels = empty(loadings, LOADINGS.start + len(loadings), *window.core.shape)
    channels[LOADINGS] = loadings
    slopes = torch.mul(posterior.slopes[index], span, out=channels[SLOPES])
    mean = torch.mul(posterior.mean[index], span, out=channels[MEAN])
    mean.add_(low).clamp_min_(limits.floor)
    observed = channels[OBSERVED].copy_(pixels.observed)
    saturated = channels[SATURATED].zero_()
    if limits.ceiling < torch.inf:
        # A pixel that noise left just short of the ceiling may be above it in truth.
        spread = slopes[-3]
        if window.neighbours is not None:  # which are clipped wherever their noise reaches it
            noise = observed - mean
            power = box_mean(noise.nan_to_num().square(), noise.isfinite().float(), 5)
            spread = torch.maximum(spread, power.sqrt())
        saturated.copy_(torch.maximum(observed, mean + 2 * spread) >= limits.ceiling)
    elif pixels.plateaus is not None:
        saturated.copy_(torch.from_numpy(pixels.plateaus))
    if (unmeasured := pixels.values.isnan()).any():
        where = unmeasured.to(channels.device)
        mean[where], saturated[where] = observed[where], 0
        slopes[:, where] = torch.where(observed[where].isnan(), torch.nan, 0)  # missing, or blank
    return Patch(channels, limits.floor)


class Engine:
    """A model on a device, with a tile size."""

    def __init__(
        self, model: ModelLike = "default", device: str = "auto", tile: int | None = None
    ) -> None:
        if tile is not None and (not isinstance(tile, Integral) or tile < 16):
            raise ValueError(f"tile is {tile!r}; expected a side of at least 16 pixels, or None.")
        if (dtype := torch.get_default_dtype()) != torch.float32:
            raise ValueError(
                f"torch's default dtype is {dtype}; expected torch.float32. Call "
                "torch.set_default_dtype(torch.float32) first."
            )
        self.device, self._device_name = choose_device(device), device
        self.model = default_model() if model == "default" else load_model(model)
        self.tile = self._tile_that_fits = int(tile or DEFAULT_TILE)
        self.network = self.model.network
        if self.device.type != "cpu":
            self.network = copy.deepcopy(self.network).to(self.device)

    @property
    def spares_cpu(self) -> bool:
        """Whether the network runs on a card with memory of its own, and leaves the CPU free."""
        return self.device.type == "cuda"

    @cached_property
    def digest(self) -> str:
        return self.model.digest

    def __reduce__(self) -> tuple[type, tuple[ModelLike, str, int]]:
        """A cluster's worker chooses its own device, and has the default model already."""
        model = "default" if self.model is default_model() else self.model
        return Engine, (model, self._device_name, self.tile)

    def predict(self, plan: Plan, windows: Sequence[Window], joint: bool) -> list[Patch]:
        """The posteriors of the cores of windows cut alike, in one pass if memory allows."""
        side = max(windows[0].core.shape)
        if side <= self._tile_that_fits:
            try:
                return self._one_pass(windows, joint)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(windows) == 1 and side <= _SMALLEST_RETRY:
                    raise MemoryError(
                        f"The {self.device} device has no memory even for a tile of {side} "
                        "pixels. Close other programs that use it, or choose another device."
                    ) from error
                if len(windows) == 1:
                    self._tile_that_fits = max(_SMALLEST_RETRY, side // 2)
        if len(windows) > 1:
            return [patch for window in windows for patch in self.predict(plan, [window], joint)]
        return [self._in_pieces(plan, windows[0], joint)]

    def _one_pass(self, windows: Sequence[Window], joint: bool) -> list[Patch]:
        box, core = windows[0].box, windows[0].core
        unmixed = torch.autocast(self.device.type, enabled=False)  # whatever the caller has set
        with _ONE_PASS_AT_A_TIME, torch.no_grad(), unmixed, full_precision(self.device):
            planes = torch.stack([window.pixels.values for window in windows]).to(self.device)
            neighbours = Neighbours.batch([window.neighbours for window in windows], box.shape)
            low, span = planes.new_zeros(len(planes), 1, 1), planes.new_ones(len(planes), 1, 1)
            if self.network.equivariant:  # it then sees numbers of moderate size
                low, span = _ranges(planes)
            if neighbours is not None:
                neighbours = _rescaled(neighbours.to(self.device), low, span)
            planes.sub_(low).div_(span)
            posterior = self.network(planes, joint, core.inside(box).slices, neighbours)
            patches = [_patch(w, posterior, n, low[n], span[n]) for n, w in enumerate(windows)]
            if self.device.type == "mps":  # which two threads at once can abort
                patches = [Patch(patch.channels.cpu(), patch.floor) for patch in patches]
            return patches

    def _in_pieces(self, plan: Plan, window: Window, joint: bool) -> Patch:
        whole = None
        for core in plan.cut(window.core, self._tile_that_fits):
            (piece,) = self.predict(plan, [window.part(plan.box(core), core)], joint)
            if whole is None:
                whole = torch.empty(len(piece.channels), *window.core.shape)
            whole[:, *core.inside(window.core).slices] = piece.channels.cpu()
        assert whole is not None
        return Patch(whole, window.pixels.limits.floor)
