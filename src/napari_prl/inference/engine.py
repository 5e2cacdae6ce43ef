"""From windows of pixels, as they come, to posteriors."""

import copy
import threading
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from napari_prl.inference import patch as channel
from napari_prl.inference.blank import find_blank
from napari_prl.inference.device import choose_device, is_out_of_memory
from napari_prl.inference.hot_pixels import without_hot_pixels
from napari_prl.inference.patch import Patch
from napari_prl.inference.survey import Limits, as_float
from napari_prl.inference.tiles import Box, split
from napari_prl.model.library import ModelLike, default_model, load_model
from napari_prl.model.posterior import Posterior

DEFAULT_TILE = 1024
_SMALLEST_RETRY = 64
# torch spreads one pass over all cores. Passes side by side would only multiply the memory.
_ONE_PASS_AT_A_TIME = threading.Lock()


class Window(NamedTuple):
    """The (Y, X) `pixels` of `box`, which is `core` and its context, in a plane's coordinates."""

    pixels: NDArray[Any]
    box: Box
    core: Box
    limits: Limits


class _Input:
    """A window made ready for the network, which sees only float32 of moderate size."""

    def __init__(self, window: Window, rescale: bool) -> None:
        self.window, self.core = window, window.core.inside(window.box).slices
        values = as_float(window.pixels)
        self.observed = values[self.core].astype(np.float32)
        blank = find_blank(values, window.box, window.limits)
        self.blank = blank[self.core]
        values[blank] = np.nan
        self.centre, self.scale = 0.0, 1.0
        if rescale and (low := np.fmin.reduce(values, None, initial=np.inf)) < np.inf:
            self.centre = float(low)
            values -= low
            self.scale = float(np.fmax.reduce(values, None)) or 1.0
            values /= self.scale
        self.tensor = torch.from_numpy(values.astype(np.float32))

    def finish(self, posterior: Posterior, index: int) -> Patch:
        """The core's posterior, back in the image's units."""
        limits, loadings = self.window.limits, posterior.loadings[index]
        channels = loadings.new_empty(channel.LOADINGS.start + len(loadings), *self.observed.shape)
        channels[channel.LOADINGS] = loadings
        slopes = torch.mul(posterior.slopes[index], self.scale, out=channels[channel.SLOPES])
        mean = torch.mul(posterior.mean[index], self.scale, out=channels[channel.MEAN])
        mean.add_(self.centre).clamp_min_(limits.floor)
        observed = channels[channel.OBSERVED].copy_(torch.from_numpy(self.observed))
        saturated = channels[channel.SATURATED].zero_()
        if limits.ceiling < np.inf:
            # A pixel that noise left just short of the ceiling may be above it in truth.
            saturated.copy_(torch.maximum(observed, mean + 2 * slopes[-3]) >= limits.ceiling)
        if (unmeasured := self.blank | np.isnan(self.observed)).any():
            where = torch.from_numpy(unmeasured).to(channels.device)
            mean[where], saturated[where] = observed[where], 0
            slopes[:, where] = 0 * observed[where]  # 0 where blank, NaN where missing
        return Patch(channels, limits.floor)


class Engine:
    """A model on a device, with a tile size."""

    def __init__(
        self, model: ModelLike = "default", device: str = "auto", tile: int | None = None
    ) -> None:
        if tile is not None and (not isinstance(tile, Integral) or tile < 16):
            raise ValueError(f"tile is {tile!r}; expected a side of at least 16 pixels, or None.")
        self.device, self._device_name = choose_device(device), device
        self.model = load_model(model)
        self.tile = self._tile_that_fits = int(tile or DEFAULT_TILE)
        self.network = self.model.network
        if self.device.type != "cpu":
            self.network = copy.deepcopy(self.network).to(self.device)

    def __reduce__(self) -> tuple[type, tuple[ModelLike, str, int]]:
        """A cluster's worker chooses its own device, and has the default model already."""
        model = "default" if self.model is default_model() else self.model
        return Engine, (model, self._device_name, self.tile)

    def predict(self, windows: Sequence[Window], joint: bool) -> list[Patch]:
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
            return [patch for window in windows for patch in self.predict([window], joint)]
        return [self._in_pieces(windows[0], joint)]

    def _one_pass(self, windows: Sequence[Window], joint: bool) -> list[Patch]:
        inputs = [_Input(window, self.network.equivariant) for window in windows]
        # cuDNN's default TF32 has too few digits for images with a wide dynamic range.
        with (
            _ONE_PASS_AT_A_TIME,
            torch.no_grad(),
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        ):
            batch = torch.stack([one.tensor for one in inputs]).to(self.device)
            posterior = self.network(without_hot_pixels(batch), joint, inputs[0].core)
            return [one.finish(posterior, index) for index, one in enumerate(inputs)]

    def _in_pieces(self, window: Window, joint: bool) -> Patch:
        whole = None
        for core in split(window.core, self._tile_that_fits, self.network.multiple):
            box = core.grown(self.network.margin) & window.box
            pixels = window.pixels[box.inside(window.box).slices]
            (piece,) = self.predict([Window(pixels, box, core, window.limits)], joint)
            if whole is None:
                whole = torch.empty(len(piece.channels), *window.core.shape)
            whole[:, *core.inside(window.core).slices] = piece.channels.cpu()
        assert whole is not None
        return Patch(whole, window.limits.floor)
