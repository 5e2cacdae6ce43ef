"""Choosing where the network runs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_REMEDY = "Use device='cpu', or install the right build from https://pytorch.org/get-started."


def choose_device(name: str = "auto") -> torch.device:
    """The device for "auto" (CUDA, else Apple MPS, else the CPU), "cpu", "cuda[:N]" or "mps"."""
    name = str(name)
    if name == "auto":
        return torch.device(available_devices()[0])
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", name):
        raise ValueError(f"device is {name!r}; expected 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps'.")
    device = torch.device(name)
    if device.type == "cuda" and not torch.backends.cuda.is_built():
        raise ValueError(
            f"device is {name!r}, but torch {torch.__version__} is a CPU-only build without "
            f"CUDA. {_REMEDY}"
        )
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device is {name!r}, but torch sees {torch.cuda.device_count()} CUDA devices. "
            f"Check the driver with nvidia-smi. {_REMEDY}"
        )
    if device.type == "cuda" and not _has_kernels(device.index or 0):
        raise ValueError(
            f"device is {name!r}, but torch {torch.__version__} was not built for this card. "
            f"{_REMEDY}"
        )
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise ValueError(f"device is 'mps', which needs a Mac with Apple silicon. {_REMEDY}")
    return device


def _has_kernels(index: int) -> bool:
    """Binary kernels serve later cards of one generation, and PTX ("compute") every later card."""
    card = torch.cuda.get_device_capability(index)
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not builds or any(  # AMD's builds have other names
        (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0])
        for kind, major, minor in builds
    )


def available_devices() -> list[str]:
    """The kinds of device that work here, fastest first."""
    cuda = torch.cuda.is_available() and _has_kernels(0)
    found = {"cuda": cuda, "mps": torch.backends.mps.is_available()}
    return [*(name for name, there in found.items() if there), "cpu"]


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """cuDNN's default, TF32, has too few digits for images with a wide dynamic range."""
    if device.type != "cuda":
        yield
        return
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an exception of its own for this; MPS and the CPU say it in words."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        words in str(error)
        for words in ("out of memory", "can't allocate memory", "not enough memory")
    )
