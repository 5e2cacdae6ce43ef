import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

from napari_prl.inference.engine import Engine
from napari_prl.simulate.specimens import specimen

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:  # busy torch processes that share cores crawl
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def model_folder(tmp_path, monkeypatch):
    """No test sees or touches the user's own models."""
    monkeypatch.setenv("NAPARI_PRL_MODELS", str(tmp_path / "my models"))
    return tmp_path / "my models"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def data():
    """The folder of public data; see training/README.md."""
    folder = Path(os.environ.get("NAPARI_PRL_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data is absent; set NAPARI_PRL_DATA to its folder")
    return folder


@pytest.fixture(scope="session")
def truth():
    """A 192 x 192 specimen of 1 to about 20 photons that no model was trained on."""
    return 1 + 20 * specimen(np.random.default_rng([4, 0]), 192, psf=1.3, haze=0.3).astype(float)


@pytest.fixture
def noisy(truth, rng):
    return rng.poisson(truth).astype(np.uint16)


@pytest.fixture
def passes(monkeypatch):
    """The windows of each pass of the network."""
    seen, one_pass = [], Engine._one_pass

    def counted(self, windows, joint):
        seen.append(windows)
        return one_pass(self, windows, joint)

    monkeypatch.setattr(Engine, "_one_pass", counted)
    return seen


class Spy:
    """A lazy stack of Poisson noise that notes which planes are read."""

    def __init__(self, shape):
        self.shape, self.ndim, self.dtype, self.read = shape, len(shape), np.dtype("u2"), set()

    def __getitem__(self, key):
        planes = np.arange(self.shape[0])[key[0]]
        self.read.update(np.ravel(planes).tolist())
        made = [
            np.random.default_rng(p).poisson(5, self.shape[1:])[key[1:]] for p in np.ravel(planes)
        ]
        return np.array(made if planes.ndim else made[0], "u2")


@pytest.fixture
def lazy_stack():
    """A function of the shape that gives a dask stack and the spy behind it."""
    import dask.array as da

    def make(shape):
        spy = Spy(shape)
        return da.from_array(spy, (1, -1, -1), name=False, meta=np.empty((0, 0, 0), "u2")), spy

    return make
