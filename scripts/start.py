"""Set up a fresh machine, then open the demo or run the tests.

    python3 scripts/start.py demo
    python3 scripts/start.py test [PYTEST ARGUMENTS]

Everything goes into .venv, except the system libraries that Qt needs on Linux.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
QT_AND_MESA = [
    *("fonts-dejavu-core", "libdbus-1-3", "libegl1", "libfontconfig1", "libgl1"),
    *("libgl1-mesa-dri", "libglib2.0-0", "libxcb-cursor0", "libxcb-icccm4", "libxcb-image0"),
    *("libxcb-keysyms1", "libxcb-randr0", "libxcb-render-util0", "libxcb-shape0"),
    *("libxcb-xinerama0", "libxkbcommon-x11-0"),
]


def call(*command: object) -> None:
    if status := subprocess.call([str(word) for word in command], cwd=ROOT):
        sys.exit(status)


def install_system(packages: list[str]) -> None:
    """On Debian and Ubuntu. Other desktops have these libraries, or name them differently."""
    if not shutil.which("apt-get"):
        return
    plan = subprocess.run(
        ["apt-get", "-s", "install", "--no-upgrade", *packages], capture_output=True
    )
    if plan.returncode or b"\nInst " in plan.stdout:
        print("Installing what Qt needs:", *packages, flush=True)
        apt = [*(["sudo"] if os.geteuid() else []), "apt-get", "-qq"]
        call(*apt, "update")
        call(*apt, "install", "-y", "--no-upgrade", "--no-install-recommends", *packages)


def install(extra: str) -> None:
    """Once for each state of pyproject.toml, so that later starts need no network."""
    stamp, project = ROOT / ".venv" / f"installed-{extra}", (ROOT / "pyproject.toml").read_bytes()
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True)
    if not stamp.exists() or stamp.read_bytes() != project:
        print("Installing into .venv; the first time takes a few minutes.", flush=True)
        call(PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]")
        stamp.write_bytes(project)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before pip can check)
        sys.exit(f"This is Python {sys.version.split()[0]}; napari-prl needs 3.11 or later.")
    task, *arguments = sys.argv[1:] or [""]
    screen = sys.platform != "linux" or os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")
    if task == "demo":
        if not screen:
            sys.exit("The demo needs a screen, and DISPLAY is not set. Run it on a desktop.")
        install_system(QT_AND_MESA)
        install("all")
        call(PYTHON, "-m", "napari_prl", "demo")
    elif task == "test":
        # napari needs OpenGL, which Qt's offscreen platform lacks.
        install_system([*QT_AND_MESA, "git", "xauth", "xvfb"])
        install("dev")
        virtual = ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1366x768x24"]
        call(*([] if screen else virtual), PYTHON, "-m", "pytest", *arguments)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main()
