"""The command line. Heavy imports wait inside the commands, so that --help answers at once."""

import sys
import time
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from napari_prl import __version__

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
Noisy = Annotated[Path, typer.Argument(help="A noisy image, or a folder of them.")]
Clean = Annotated[
    Path | None,
    typer.Argument(help="Its clean image or folder. Leave out if NOISY holds repeated frames."),
]


class Format(StrEnum):
    tiff = "tiff"
    zarr = "zarr"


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

        from napari_prl.widgets.demo import open_demo
    except ImportError as error:
        raise ImportError(
            f'The demo needs napari and Qt ({error}). Run: pip install "napari[pyqt6]"'
        ) from None
    open_demo(napari.Viewer(title="napari-prl"))
    napari.run()


@app.command()
def denoise(
    paths: Annotated[list[Path], typer.Argument(help="Image files, or folders to search.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    maps: Annotated[
        str, typer.Option(help="Any of mean, variance, lower, upper, sd, width, noise.")
    ] = "mean,variance,lower,upper",
    level: Annotated[float, typer.Option(help="The credible level of the bounds.")] = 0.95,
    context: ContextOption = "auto",
    model: ModelOption = "default",
    device: DeviceOption = "auto",
    format: Annotated[
        Format | None,
        typer.Option(help="OME-TIFF or OME-Zarr. By default tiff, or zarr with --scheduler."),
    ] = None,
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
    from napari_prl.progress import drain
    from napari_prl.results.batch import Batch

    began = time.perf_counter()
    if scheduler and format is Format.tiff:
        raise ValueError("Workers cannot share a TIFF file. Use --format zarr with --scheduler.")
    batch = Batch(
        paths,
        output,
        Engine(model, device, tile),
        level=level,
        context=_context(context),
        maps=maps.replace(",", " ").split(),
        format="zarr" if scheduler or format is Format.zarr else "tiff",
        overwrite=overwrite,
    )
    with ExitStack() as stack:
        client = None
        if scheduler:
            from dask.distributed import Client  # names its install command if it is missing

            client = stack.enter_context(Client(scheduler))
        try:
            drain(batch.run(client), batch.pixels, "Denoising", True)
        finally:
            print(batch.summary)
    print(f"Results are in {output} ({time.perf_counter() - began:.1f} s).")
    raise typer.Exit(1 if batch.summary.failed else 0)


@app.command()
def finetune(
    noisy: Noisy,
    output: Annotated[Path, typer.Option("--output", "-o", help="The new .safetensors file.")],
    clean: Clean = None,
    seconds: Annotated[float | None, typer.Option(help="The time budget; 120 by default.")] = None,
    steps: Annotated[int | None, typer.Option(help="A budget of steps instead.")] = None,
    model: ModelOption = "default",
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
    pairs = find_pairs(noisy, clean)
    print(pairs, end="\n\n", flush=True)
    tuned = api.finetune(
        pairs,
        None,
        seconds,
        steps=steps,
        model=model,
        name=output.stem,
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
    pairs = find_pairs(noisy, clean)
    print(pairs, end="\n\n", flush=True)
    report = api.evaluate(pairs, model=model, device=device)
    print(report)
    if plot:
        print(f"Saved {report.plot(plot)}.")


def main() -> None:
    """Run the command line, showing a user's mistake as a message and not as a traceback."""
    try:
        app()
    except (OSError, ValueError, TypeError, ImportError, MemoryError) as error:
        sys.exit(f"Error: {error}")
