"""The command line. Heavy imports wait inside the commands, so that --help answers at once."""

import math
import os
import re
import sys
import time
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from napari_prl import __version__
from napari_prl.errors import USERS_ERRORS

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ModelOption = Annotated[str, typer.Option(help="default, a model saved in napari, or a file.")]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
ContextOption = Annotated[
    str,
    typer.Option(
        help="The axis whose neighbouring planes are used: auto (time, else depth), none, or a "
        "letter or number."
    ),
]
Inputs = Annotated[list[Path], typer.Argument(help="Image files, or folders to search.")]
LevelOption = Annotated[float, typer.Option(help="The level of the intervals.")]
AxesOption = Annotated[
    str | None, typer.Option(help="A letter for each axis, such as TCYX, in place of the file's.")
]
Micrometres = Annotated[float | None, typer.Option(help="In micrometres, in place of the file's.")]
Seconds = Annotated[float | None, typer.Option(help="In seconds, in place of the file's.")]
StackOption = Annotated[
    bool, typer.Option("--stack", help="Take each folder's numbered files as one stack.")
]
Noisy = Annotated[Path, typer.Argument(help="A noisy image, or a folder of them.")]
Clean = Annotated[
    Path | None,
    typer.Argument(help="Its clean image or folder. Leave out if NOISY holds repeated frames."),
]


class Format(StrEnum):
    tiff = "tiff"
    zarr = "zarr"
    imagej = "imagej"


class PixelType(StrEnum):
    float32 = "float32"
    source = "source"


def _context(text: str) -> int | str | None:
    if text.lstrip("-").isdecimal():
        return int(text)
    if len(text) > 1 and text.lower() not in ("auto", "none"):
        raise typer.BadParameter(f"{text!r} is not auto, none, or an axis such as T, Z or 0.")
    return None if text.lower() == "none" else text.lower()


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Denoise photon-starved images, with calibrated uncertainty."""
    if version:
        print(__version__)
        raise typer.Exit


@app.command()
def demo() -> None:
    """Open napari with a sample denoised and a line profile drawn."""
    try:
        import napari

        from napari_prl.widgets.contributions.demo import open_demo
    except ImportError as error:
        raise ImportError(
            f'The demo needs napari and Qt ({error}). Run: pip install "napari[pyqt6]"'
        ) from None
    open_demo(napari.Viewer(title="napari-prl"))
    napari.run()


@app.command()
def denoise(
    paths: Inputs,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    maps: Annotated[
        str, typer.Option(help="Any of mean, variance, lower, upper, sd, width, noise.")
    ] = "mean,variance,lower,upper",
    level: LevelOption = 0.95,
    context: ContextOption = "auto",
    model: ModelOption = "default",
    device: DeviceOption = "auto",
    format: Annotated[
        Format | None,
        typer.Option(help="OME-TIFF (the default), OME-Zarr (with --scheduler) or a hyperstack."),
    ] = None,
    dtype: Annotated[
        PixelType, typer.Option(help="source rounds the mean and the bounds to the input's type.")
    ] = PixelType.float32,
    axes: AxesOption = None,
    pixel_size: Micrometres = None,
    z_step: Micrometres = None,
    time_step: Seconds = None,
    stack: StackOption = False,
    tile: Annotated[int | None, typer.Option(help="A tile's side; memory follows it.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="A dask scheduler's address, such as tcp://host:8786.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace existing results.")
    ] = False,
) -> None:
    """Denoise files, writing NAME_mean.ome.tif and so on. Run it again to resume."""
    from napari_prl.inference.engine import Engine
    from napari_prl.io.sources import Overrides
    from napari_prl.progress import drain
    from napari_prl.results.batch import FileBatch
    from napari_prl.results.targets import in_words

    began = time.perf_counter()
    if scheduler and format not in (None, Format.zarr):
        raise ValueError("Workers cannot share a TIFF file. Use --format zarr with --scheduler.")
    batch = FileBatch(
        paths,
        output,
        Engine(model, device, tile),
        level=level,
        context=_context(context),
        maps=maps.replace(",", " ").split(),
        format=format.value if format else "zarr" if scheduler else "tiff",
        dtype=dtype.value,
        overrides=Overrides(axes, pixel_size, z_step, time_step),
        stack=stack,
        overwrite=overwrite,
    )
    at_most = "at most " * (bool(scheduler) or format is Format.zarr)
    print(f"The results will take {at_most}{in_words(batch.size)}.", file=sys.stderr, flush=True)
    with ExitStack() as opened:
        client = None
        if scheduler:
            from dask.distributed import Client  # names its install command if it is missing

            client = opened.enter_context(Client(scheduler))
        try:
            drain(batch.run(client), batch.pixels, "Denoising", True)
        finally:
            print(batch.summary)
    print(f"Results are in {output} ({time.perf_counter() - began:.1f} s).")
    raise typer.Exit(1 if batch.summary.failed else 0)


@app.command()
def check(
    paths: Inputs,
    model: ModelOption = "default",
    context: ContextOption = "auto",
    device: DeviceOption = "auto",
    axes: AxesOption = None,
    stack: StackOption = False,
) -> None:
    """Say whether the photons agree with each image's denoising. It needs no clean image."""
    from napari_prl.inference.engine import Engine
    from napari_prl.io.sources import Overrides, close_files
    from napari_prl.results.inputs import Summary, open_inputs
    from napari_prl.results.result import Result

    engine, along, summary = Engine(model, device), _context(context), Summary("checked")
    agreed = True
    for one in open_inputs(paths, Overrides(axes), summary, stack):
        for image in one.images:
            try:
                found = Result(image, engine, 0.95, along).check()
                gains = ", ".join("unknown" if math.isnan(g) else f"{g:.3g}" for g in found.gains)
            except USERS_ERRORS as error:
                summary.fail(one.path, error)
                continue
            finally:
                close_files(image)
            name = one.place if len(one.images) == 1 else one.place.with_name(image.name)
            verdict = f"{name}: {'ok' if found.ok else 'not ok'} (gain {gains})"
            print(verdict, *found.findings, *found.notices, sep="\n  ", flush=True)
            summary.written.append(image.name)
            agreed &= found.ok
    print(summary)
    raise typer.Exit(0 if agreed and not summary.failed else 1)


def _name_or_number(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


@app.command()
def measure(
    paths: Inputs,
    labels: Annotated[
        Path,
        typer.Option(
            help="A label image, a .roi or a RoiSet.zip; or a folder of them, named as the images."
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The new .csv file.")],
    background: Annotated[
        str | None, typer.Option(help="The label or name of a region to subtract.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(help="The resting frames for dF/F: 0:10 is the first ten.")
    ] = None,
    ratio: Annotated[
        tuple[str, str] | None, typer.Option(help="Two channels to divide, by name or number.")
    ] = None,
    denoised: Annotated[
        bool, typer.Option("--denoised", help="Add the posterior's figures, which is far slower.")
    ] = False,
    level: LevelOption = 0.95,
    model: ModelOption = "default",
    context: ContextOption = "auto",
    device: DeviceOption = "auto",
    axes: AxesOption = None,
    pixel_size: Micrometres = None,
    z_step: Micrometres = None,
    time_step: Seconds = None,
    stack: StackOption = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier table.")
    ] = False,
) -> None:
    """Measure regions in every channel and frame, with intervals, into one table."""
    from napari_prl.inference.engine import Engine
    from napari_prl.inference.patch import check_level
    from napari_prl.io.sources import Overrides
    from napari_prl.results.inputs import Summary
    from napari_prl.results.tabulation import Tabulation, check_table_path, write_table

    if baseline is not None and (ratio or not re.fullmatch(r"\d*:\d*", baseline)):
        raise typer.BadParameter("--baseline takes frames such as 0:10, and not with --ratio.")
    check_table_path(output, overwrite)
    tabulation = Tabulation(
        Engine(model, device),
        check_level(level),
        _context(context),
        None if background is None else _name_or_number(background),
        None if baseline is None else slice(*(int(n) if n else None for n in baseline.split(":"))),
        None if ratio is None else (_name_or_number(ratio[0]), _name_or_number(ratio[1])),
        denoised,
    )
    summary, overrides = Summary("measured"), Overrides(axes, pixel_size, z_step, time_step)
    tables = list(tabulation.run(paths, labels, overrides, stack, summary))
    print(summary)
    if tables:
        write_table(tables, output, overwrite)
        print(f"Saved {output}.")
    raise typer.Exit(1 if summary.failed else 0)


@app.command()
def finetune(
    noisy: Noisy,
    output: Annotated[Path, typer.Option("--output", "-o", help="The new .safetensors file.")],
    clean: Clean = None,
    seconds: Annotated[float | None, typer.Option(help="The time budget; 120 by default.")] = None,
    steps: Annotated[int | None, typer.Option(help="A budget of steps instead.")] = None,
    model: ModelOption = "default",
    context: ContextOption = "auto",
    axes: AxesOption = None,
    device: DeviceOption = "auto",
    seed: int = 0,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an existing file.")
    ] = False,
) -> None:
    """Adapt a model to your microscope. After a crash, the same command carries on."""
    from napari_prl import api
    from napari_prl.learn.pairs import find_pairs

    if output.suffix != ".safetensors":
        raise ValueError(f"The output is {output}; expected a name that ends in .safetensors.")
    if output.is_dir() or (output.exists() and not overwrite):
        raise FileExistsError(f"{output} exists already. Choose another name, or pass --overwrite.")
    pairs = find_pairs(noisy, clean, axes)
    print(pairs, end="\n\n", flush=True)
    tuned = api.finetune(
        pairs,
        None,
        seconds,
        steps=steps,
        model=model,
        name=output.stem,
        context=_context(context),
        device=device,
        seed=seed,
        checkpoint=output,
        progress=True,
    )
    print(f"{tuned.report}\nSaved {tuned.save(output, overwrite=overwrite)}.")


@app.command()
def evaluate(
    noisy: Noisy,
    clean: Clean = None,
    model: ModelOption = "default",
    context: ContextOption = "auto",
    axes: AxesOption = None,
    device: DeviceOption = "auto",
    plot: Annotated[
        Path | None,
        typer.Option(help="A new .png, .svg or .pdf of actual against nominal coverage."),
    ] = None,
) -> None:
    """Report a model's PSNR, SSIM and coverage on pairs."""
    from napari_prl import api
    from napari_prl.learn.pairs import find_pairs

    if plot and plot.exists():
        raise FileExistsError(f"{plot} exists already. Choose another name.")
    pairs = find_pairs(noisy, clean, axes)
    print(pairs, end="\n\n", flush=True)
    report = api.evaluate(pairs, model=model, context=_context(context), device=device)
    print(report)
    if plot:
        print(f"Saved {report.plot(plot)}.")


def main() -> None:
    """Run the command line, showing a user's mistake as a message and not as a traceback."""
    # torch reads this at its first allocation. Without huge pages, page faults slow large tiles.
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        app()
    except USERS_ERRORS as error:
        sys.exit(f"Error: {error}")
