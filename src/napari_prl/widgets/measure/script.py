"""The Python that gives an answer's numbers again, and a sentence on how they were made."""

import math
from collections.abc import Iterator

from napari_prl.model.library import default_model
from napari_prl.widgets.measure.answer import Answer, pairs_of
from napari_prl.widgets.measure.channels import Channel
from napari_prl.widgets.measure.shapes import Painted


def _call(function: str, *arguments: str, **options: object) -> str:
    given = (f"{name}={value!r}" for name, value in options.items() if value not in (None, ()))
    return f"{function}({', '.join([*arguments, *given])})"


def _run(channel: Channel, level: float, pixels: str, leading: str = "") -> str:
    result, steps = channel.result, channel.image.steps
    square = math.isclose(steps.get("Y", 0), steps.get("X", -1), rel_tol=1e-3)
    context = result.context + len(leading) if isinstance(result.context, int) else result.context
    return _call(
        "napari_prl.run",
        pixels,
        f"context={context!r}",
        model="default" if result.model.digest == default_model().digest else result.model.name,
        level=level,
        axes=leading + channel.layout.axes,
        pixel_size=float(steps["X"]) if square else None,
        time_step=steps.get("T") and float(steps["T"]),
        z_step=steps.get("Z") and float(steps["Z"]),
    )


def _rois(answer: Answer) -> Iterator[str]:
    rois, channel = answer.question.rois, answer.question.channels[0]
    if isinstance(rois, Painted):
        if not rois.is_aligned(channel):
            raise ValueError("A script needs labels with the image's own pixels, and these differ.")
        yield f"rois = napari.current_viewer().layers[{rois.name!r}].data  # or its file's path"
        return
    yield "rois = {"
    for label in [*answer.regions["label"].unique().tolist(), answer.question.settings.subtracted]:
        if label is not None:
            name, kind, (points,) = answer.outlines[label].roi(answer.names[label])
            yield f"    {label}: napari_prl.Roi({name!r}, {kind!r}, [{points.tolist()}]),"
    yield "}"


def _ratio(answer: Answer, variables: dict[object, str]) -> str:
    settings = answer.question.settings
    top, bottom = pairs_of(answer.question.channels)[str(settings.pair)]
    if top.result is bottom.result:
        place = next(
            n for n, (a, b) in enumerate(zip(top.rest, bottom.rest, strict=True)) if a != b
        )
        result, numbers = variables[top.result], (top.rest[place], bottom.rest[place])
        along, plane = top.along, top.rest[:place] + top.rest[place + 1 :]
    else:
        result = _run(
            top, settings.level, f"np.stack([{top.pixels_code}, {bottom.pixels_code}])", "C"
        )
        numbers, along, plane = (0, 1), None if top.along is None else top.along + 1, top.rest
    options = {"plane": plane, "along": along, "background": settings.subtracted}
    return f"ratios = {_call(f'{result}.ratio', 'rois', *map(str, numbers), **options)}"


def _measurements(answer: Answer, channel: Channel, result: str) -> Iterator[str]:
    settings, options = answer.question.settings, dict[str, object]()
    if not answer.regions.empty and settings.quantity != "ratio":
        options = {"background": settings.subtracted, "baseline": settings.baseline}
        options |= {
            "plane": channel.rest,
            "along": channel.along,
            "denoised": channel.along is None,
        }
        yield f"regions[{channel.name!r}] = {_call(f'{result}.regions', 'rois', **options)}"
    for number in (number for number, own in answer.profiles if own is channel):
        line, key = answer.outlines[number], f"[{channel.name!r}, {number}]"
        arguments = repr(list(line.points)), str(line.width)
        profile = _call(f"{result}.profile", *arguments, plane=channel.plane, band=settings.band)
        yield f"profiles{key} = {profile}"
        peaks = answer.peaks
        if len(peaks) and ((peaks["shape"] == number) & (peaks["channel"] == channel.name)).any():
            yield f"peaks{key} = {_call(f'{result}.peak', *arguments, plane=channel.plane)}"
        if len(answer.kymograph) and answer.kymograph["shape"].iloc[0] == number:
            options = {"along": channel.along, "plane": channel.rest}
            yield f"kymographs{key} = {_call(f'{result}.kymograph', *arguments, **options)}"


def script(answer: Answer) -> str:
    """It makes `ratios`, or fills `regions`, `profiles`, `peaks` and `kymographs` by channel."""
    settings, variables = answer.question.settings, dict[object, str]()
    ratio = not answer.regions.empty and settings.quantity == "ratio"
    lines = ["regions, profiles, peaks, kymographs = {}, {}, {}, {}  # tables, by channel"]
    lines += () if answer.regions.empty else _rois(answer)
    results = [channel.result for channel in answer.question.channels]
    for channel in answer.question.channels:
        name = variables.get(channel.result, f"result_{len(variables) + 1}")
        measurements = list(_measurements(answer, channel, name))
        if channel.result not in variables and (measurements or results.count(channel.result) > 1):
            variables[channel.result] = name
            lines += ["", f"{name} = {_run(channel, settings.level, channel.pixels_code)}"]
        lines += measurements
    lines += ["", _ratio(answer, variables), "print(ratios)"] if ratio else [""]
    lines += ["for tables in (regions, profiles, peaks, kymographs):"]
    lines += ["    for name, table in tables.items():", '        print(name, table, sep="\\n")']
    body = "\n".join(lines)
    in_viewer = "import napari  # run this in napari's console\n" * ("current_viewer" in body)
    return f"{in_viewer}import numpy as np\nimport napari_prl\n\n{body}\n"


def methods(answer: Answer) -> str:
    settings = answer.question.settings
    text = answer.question.channels[0].result.methods(settings.level)
    if settings.subtracted is not None:
        text += " The mean of a cell-free region was subtracted in each plane."
    if settings.baseline:
        first, last = settings.baseline.start, settings.baseline.stop - 1
        text += f" dF/F is relative to the mean of frames {first} to {last}, counted from 0."
    return text
