import threading

import numpy as np
import pytest
import torch

from napari_prl import load_model, run
from napari_prl.inference.device import choose_device
from napari_prl.inference.engine import Engine
from napari_prl.inference.windows import Windows
from napari_prl.model.neighbours import Neighbours


@pytest.mark.parametrize(
    ("card", "usable"), [((6, 1), False), ((7, 5), True), ((8, 9), True), ((13, 0), True)]
)
def test_auto_passes_over_a_card_that_torch_has_no_kernels_for(monkeypatch, card, usable):
    fakes = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_capability": lambda _: card,
        "get_arch_list": lambda: ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_120", "compute_120"],
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    assert (choose_device().type == "cuda") == usable
    if not usable:
        with pytest.raises(ValueError, match="not built for this card"):
            choose_device("cuda")


def test_the_shipped_model_cannot_be_changed(noisy):
    before = run(noisy)
    for model in (load_model(), before.model):
        digest = model.digest
        model.network.widen(2)
    np.testing.assert_allclose(run(noisy).variance, before.variance, rtol=1e-3)
    assert load_model().digest == digest != model.digest


def test_a_callers_autocast_changes_nothing(noisy):
    with torch.autocast("cpu", torch.bfloat16):
        found = run(noisy).maps()
    for name, values in run(noisy).maps().items():
        np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=1e-4)


def test_another_default_dtype_is_named(noisy):
    torch.set_default_dtype(torch.float64)
    try:
        with pytest.raises(ValueError, match="default dtype is torch.float64"):
            run(noisy)
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_network_never_waits_for_a_value_from_its_device():
    """Tensors on "meta" have no values, so asking for one fails, as does mixing in the CPU's."""
    network, stack = load_model().network.to("meta"), torch.rand(3, 70, 90)
    neighbours = Neighbours.batch([Neighbours.around(stack, 1)], stack.shape[1:])
    with torch.no_grad():
        posterior = network(stack[1:2].to("meta"), neighbours=neighbours.to(torch.device("meta")))
    assert posterior.variance().is_meta
    assert posterior.variance().shape == (1, 70, 90)


@pytest.mark.parametrize("tile", [None, 32])
def test_beside_a_card_another_thread_prepares_the_same_windows(rng, monkeypatch, tile):
    stack, threads, get = rng.poisson(5, (9, 40, 64)), set(), Windows.get
    expected = run(stack, tile=tile)
    monkeypatch.setattr(Engine, "spares_cpu", True)
    monkeypatch.setattr(Windows, "get", lambda *a: threads.add(threading.get_ident()) or get(*a))
    np.testing.assert_allclose(run(stack, tile=tile).upper, expected.upper, atol=1e-3)
    assert threads
    assert threading.get_ident() not in threads
