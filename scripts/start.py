"""Set up a fresh machine, then open the demo or run the tests.

    python3 scripts/start.py demo
    python3 scripts/start.py test [PYTEST ARGUMENTS]

Any Python from 3.9 on can run this. Everything goes into .venv,
except the system libraries that Qt needs on Linux.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSION = (ROOT / ".python-version").read_text().strip()
INTERPRETER = "Scripts/python.exe" if os.name == "nt" else "bin/python"
PYTHON = ROOT / ".venv" / INTERPRETER
SMALL_DOWNLOAD = "The first time, that downloads about 0.6 GB."
LARGE_DOWNLOAD = "The first time, that downloads about 3.3 GB, most of it CUDA for torch."
CPU_INDEX_HINT = (
    "This machine has no NVIDIA card. To download about 0.6 GB instead, press Ctrl-C, set "
    "PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu and start again."
)
QT_AND_MESA = [
    *("fonts-dejavu-core", "libdbus-1-3", "libegl1", "libfontconfig1", "libgl1"),
    *("libgl1-mesa-dri", "libglib2.0-0", "libxcb-cursor0", "libxcb-icccm4", "libxcb-image0"),
    *("libxcb-keysyms1", "libxcb-randr0", "libxcb-render-util0", "libxcb-shape0"),
    *("libxcb-xinerama0", "libxkbcommon-x11-0"),
]


def call(*command: object) -> None:
    if status := subprocess.call([str(word) for word in command], cwd=ROOT):
        sys.exit(status)


def answer(*command: object) -> str:
    """What a command prints, or nothing if it fails."""
    try:
        return subprocess.check_output(
            [str(word) for word in command], stderr=subprocess.DEVNULL, text=True
        )
    except (OSError, subprocess.CalledProcessError):
        return ""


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


def version_of(python: Path) -> str:
    """Such as "3.14", or nothing if it is absent or broken."""
    return answer(python, "-c", "import sys; print(*sys.version_info[:2], sep='.')").strip()


def create_environment() -> None:
    """With the Python in .python-version. If this is another, uv finds or fetches that one."""
    if f"{sys.version_info.major}.{sys.version_info.minor}" == VERSION:
        venv.create(ROOT / ".venv", with_pip=True, clear=True, symlinks=os.name != "nt")
        return
    print(f"napari-prl needs Python {VERSION}; uv will find it or download it.", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        helper = Path(folder, INTERPRETER)
        call(helper, "-m", "pip", "install", "--quiet", "uv")
        call(helper, "-m", "uv", "venv", "--quiet", "--clear", "--python", VERSION, ".venv")
    call(PYTHON, "-m", "ensurepip", "--default-pip")


def choose_torch() -> tuple[str, str]:
    """The torch to install, and a sentence on the size of the download."""
    if sys.platform != "linux":  # where the usual build has no CUDA
        return "torch", SMALL_DOWNLOAD
    if shutil.which("nvidia-smi"):
        return "torch", LARGE_DOWNLOAD
    listing = answer(PYTHON, "-m", "pip", "index", "versions", "torch", "--json")
    offered = json.loads(listing)["versions"] if listing else []
    for version in offered:  # newest first
        if version.endswith("+cpu"):
            return f"torch=={version}", SMALL_DOWNLOAD
    return "torch", f"{LARGE_DOWNLOAD} {CPU_INDEX_HINT}"


def install(extra: str) -> None:
    """Once for each state of pyproject.toml, so that later starts need no network."""
    stamp, project = ROOT / ".venv" / f"installed-{extra}", (ROOT / "pyproject.toml").read_bytes()
    if version_of(PYTHON) != VERSION:
        create_environment()
    if not stamp.exists() or stamp.read_bytes() != project:
        torch, size = choose_torch()
        print(f"Installing into .venv. {size}", flush=True)
        pip = (PYTHON, "-m", "pip", "install", "--quiet", "--no-compile")
        call(*pip, torch, "--editable", f".[{extra}]")
        stamp.write_bytes(project)


def main() -> None:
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
