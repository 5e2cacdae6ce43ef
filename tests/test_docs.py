"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import tifffile
from typer.testing import CliRunner

from napari_prl.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "training" / "README.md"]


def examples(page):
    """Python blocks and napari-prl commands, in order, but for those that need a cluster."""
    text = page.read_text("utf-8").replace("seconds=120", "steps=2")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python" and "SLURM" not in block:
            yield block
        for line in block.splitlines() if language == "sh" else ():
            if line.startswith("napari-prl ") and not re.search("demo|--scheduler", line):
                yield shlex.split(line.replace("--seconds 120", "--steps 2"), comments=True)[1:]


@pytest.fixture
def files(tmp_path, monkeypatch, truth, rng):
    """What the examples take for granted."""
    monkeypatch.chdir(tmp_path)
    ridge = 60 * np.exp(-np.square(np.arange(128) - 60) / 8)
    field = truth[:128, :128] + ridge
    images = {"cells.tif": field, "raw/a.tif": field, "movie.tif": np.stack([field] * 4)}
    images["two_channels.tif"] = np.stack([[field, field / 2]] * 4)
    Path("masks").mkdir()
    for name in ("masks.tif", "masks/a.tif"):
        tifffile.imwrite(name, np.kron([[1, 0], [0, 2]], np.ones((64, 64), int)).astype("u2"))
    for number, turned in enumerate((field, field.T)):
        images |= {f"low/{number}.tif": turned, f"high/{number}.tif": 30 * turned}
    for name, light in images.items():
        Path(name).parent.mkdir(exist_ok=True)
        axes = {"axes": {2: "YX", 3: "TYX", 4: "TCYX"}[light.ndim]}
        tifffile.imwrite(name, rng.poisson(light).astype("u2"), imagej=True, metadata=axes)


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.stem)
def test_the_examples_run(page):
    names = {}
    for example in examples(page):
        if isinstance(example, str):
            exec(example, names)
        else:
            outcome = CliRunner().invoke(app, example, catch_exceptions=False)
            assert outcome.exit_code == 0, outcome.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.stem}")
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
