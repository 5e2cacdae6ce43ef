"""The peers. This runs in their own environment, so it imports nothing of napari-prl."""

import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

Denoiser = Callable[[NDArray[Any]], object]


def _care(noisy: NDArray[Any], clean: NDArray[Any], seconds: float) -> Any:
    """CAREamics' CARE with its default U-Net, trained for `seconds` on planes or on volumes."""
    from careamics import CAREamist
    from careamics.config.factories import create_care_config
    from lightning.pytorch.callbacks import Timer

    config = create_care_config(
        experiment_name="peer",
        data_type="array",
        axes="SYX" if noisy.ndim == 3 else "SZYX",
        patch_size=(64, 64) if noisy.ndim == 3 else (8, 32, 32),
        batch_size=8,
        num_epochs=1000,
        num_steps=100,
    )
    timer = Timer(timedelta(seconds=seconds))
    peer = CAREamist(config, work_dir=".", callbacks=[timer], enable_progress_bar=False)
    peer.train(train_data=noisy.astype(np.float32), train_data_target=clean.astype(np.float32))
    return peer


def _predict(peer: Any, image: NDArray[Any]) -> NDArray[Any]:
    """Untiled where memory allows, as that is fastest; so sides are padded to suit its U-Net."""
    planes = image.reshape(-1, *image.shape[-2:]).astype(np.float32)
    height, width = planes.shape[1:]
    planes = np.pad(planes, ((0, 0), (0, -height % 16), (0, -width % 16)), "reflect")
    tiles = {"tile_size": (1088, 1088), "tile_overlap": (48, 48)} if height > 2048 else {}
    batch = max(1, 512**2 // planes[0].size)
    (mean,), _ = peer.predict(planes, batch_size=batch, axes="SYX", **tiles)
    return mean.reshape(planes.shape)[:, :height, :width]


def careamics() -> Denoiser:
    counts = np.random.default_rng(0).poisson(5, (2, 4, 256, 256))
    peer = _care(*counts, seconds=1)  # its speed does not depend on its weights
    return lambda image: _predict(peer, image)


def careamics_3d() -> Denoiser:
    peer = _care(*np.random.default_rng(0).poisson(5, (2, 4, 32, 128, 128)), seconds=1)
    return lambda stack: peer.predict(stack[None].astype(np.float32), axes="SZYX")


def bm3d() -> Denoiser:
    """Anscombe's transform, BM3D, and the asymptotically unbiased inverse."""
    from bm3d import bm3d as filtered

    return lambda image: [
        (filtered(2 * np.sqrt(plane + 3 / 8), 1) / 2) ** 2 - 1 / 8
        for plane in image.reshape(-1, *image.shape[-2:])
    ]


def _n2v_3d(stack: NDArray[Any], seconds: float) -> NDArray[Any]:
    """CAREamics' Noise2Void with its default 3-D U-Net, trained on the stack itself."""
    from careamics import CAREamist
    from careamics.config.factories import create_n2v_config
    from lightning.pytorch.callbacks import Timer

    config = create_n2v_config(
        experiment_name="peer",
        data_type="array",
        axes="ZYX",
        patch_size=(8, 32, 32),
        batch_size=4,
        num_epochs=1000,
        num_steps=100,
    )
    timer = Timer(timedelta(seconds=seconds))
    peer = CAREamist(config, work_dir=".", callbacks=[timer], enable_progress_bar=False)
    peer.train(train_data=stack.astype(np.float32))
    padded = np.pad(stack.astype(np.float32), [(0, -n % 8) for n in stack.shape], "reflect")
    (mean,), _ = peer.predict(padded, axes="ZYX")
    return mean.reshape(padded.shape)[tuple(map(slice, stack.shape))]


def _bm4d(counts: NDArray[Any]) -> NDArray[Any]:
    """Anscombe's transform, BM4D, and the exact unbiased inverse (Makitalo and Foi, 2011)."""
    from bm4d import bm4d

    d = bm4d(2 * np.sqrt(counts + 3 / 8), 1).clip(2 * np.sqrt(3 / 8))
    return (d / 2) ** 2 - 1 / 8 + 1.5**0.5 * (1 / (4 * d) + 5 / (8 * d**3)) - 11 / (8 * d**2)


def denoise_stack(name: str, source: str, output: str, seconds: str = "0") -> None:
    counts = np.load(source)
    np.save(output, _bm4d(counts) if name == "bm4d" else _n2v_3d(counts, float(seconds)))


def train_care(pairs: str, seconds: str, output: str) -> None:
    with np.load(pairs) as arrays:
        peer = _care(arrays["noisy"], arrays["clean"], float(seconds))
        np.save(output, _predict(peer, arrays["test"]))


if __name__ == "__main__":
    {"care": train_care, "stack": denoise_stack}[sys.argv[1]](*sys.argv[2:])
