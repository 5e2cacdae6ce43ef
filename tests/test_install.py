"""The package as users get it: outside the checkout, with no network and an empty home."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
QT = ("napari", "qtpy", "superqt", "pyqtgraph", "PyQt6", "PySide6")
OFFLINE_RUN = f"""
import sys
sys.modules.update(dict.fromkeys({QT}))  # importing any of them now fails

def no_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(f"{{event}}: {{arguments}}")

sys.addaudithook(no_network)
import importlib.resources, numpy as np, napari_prl
result = napari_prl.run(np.random.default_rng(0).poisson(9, (64, 64)))
assert abs(result.mean - 9).mean() < 0.5
assert len(result.profile([(5, 5), (5, 50)])) == 46
result.save("out.ome.tif")
assert "Denoise" in (importlib.resources.files("napari_prl") / "napari.yaml").read_text()
print(napari_prl.__file__)
"""


def call(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_without_qt_or_network(tmp_path, source):
    copy, site, home = (tmp_path / name for name in ("copy", "site", "home"))
    shutil.copytree(ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", copy)  # by way of the sdist
        (wanted,) = copy.glob("dist/*.whl")
    else:
        git = ("git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.org")
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
            call(*git, *step)
        wanted = f"git+{copy.as_uri()}"
    pip = (sys.executable, "-m", "pip", "install", "--no-deps", "--no-index")
    call(*pip, "--no-build-isolation", "--target", site, wanted)
    home.mkdir()
    environment = os.environ | {"PYTHONPATH": str(site), "HOME": str(home)}
    del environment["NAPARI_PRL_MODELS"]
    loaded = call(sys.executable, "-c", OFFLINE_RUN, cwd=tmp_path, env=environment)
    assert site in Path(loaded.strip()).parents


@pytest.mark.parametrize(
    "arguments", [["-c", "import napari_prl"], ["-m", "napari_prl", "denoise", "--help"]]
)
def test_importing_and_asking_for_help_load_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "napari_prl" in loaded
    assert not loaded & {"torch", "numpy", *QT}
