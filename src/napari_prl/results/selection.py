"""From a user's choice of labels, planes and channels to what is measured."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from napari_prl.inference.axes import Layout, Plane, PlaneLike
from napari_prl.inference.plan import channel_axis, context_axis
from napari_prl.io import rois
from napari_prl.io.image import Image
from napari_prl.io.read import read_images
from napari_prl.io.sources import one_image
from napari_prl.measure.outlines import region_inside
from napari_prl.measure.regions import Regions
from napari_prl.measure.traces import RegionsIn
from napari_prl.model.tiles import Box

_COLOURS = ("red", "green", "blue", "alpha")


def chosen_planes(layout: Layout, plane: PlaneLike, along: int | str | None) -> list[Plane]:
    return [layout.plane(plane)] if along is None else layout.along(along, plane)


def channel_names(image: Image) -> Sequence[str]:
    """The file's own, or a colour picture's; none if it has neither."""
    sizes = dict(zip(image.axes, image.pixels.shape, strict=True))
    return image.channel_names or (
        _COLOURS[: sizes["S"]] if "S" in sizes and "C" not in sizes else ()
    )


def channel_index(image: Image, length: int, channel: int | str) -> int:
    """A channel's number, from that or from its name."""
    names = channel_names(image)
    found = [n for n, name in enumerate(names) if name.casefold() == str(channel).casefold()]
    if isinstance(channel, str) and len(found) == 1:
        return found[0]
    if not isinstance(channel, str) and channel in range(-length, length):
        return int(channel) % length
    named = f", or one of these names: {', '.join(names)}" * bool(names)
    raise ValueError(
        f"The channel is {channel!r}; expected a number from 0 to {length - 1}{named}."
    )


def channel_planes(
    image: Image, channels: Sequence[int | str], plane: PlaneLike, along: int | str | None
) -> list[list[Plane]]:
    """The chosen planes in each of two `channels`. `plane` leaves the channel axis out."""
    layout = Layout(image.pixels.shape, image.axes)
    if (axis := channel_axis(layout)) is None:
        raise ValueError(
            f"The image's axes are {layout.axes}, with no channels to divide. Name the channel "
            'axis when you run it, as in axes="TCYX".'
        )
    indices = [channel_index(image, layout.shape[axis], channel) for channel in channels]
    followed = None if along is None else layout.axis(along, "along")
    if len(set(indices)) < len(indices) or followed == axis:
        raise ValueError("A ratio needs two different channels, and cannot be followed along them.")
    if followed is not None and followed > axis:
        followed -= 1
    rests, place = chosen_planes(layout.without(axis), plane, followed), layout.others.index(axis)
    return [[(*rest[:place], index, *rest[place:]) for rest in rests] for index in indices]


def followed_axis(layout: Layout) -> int | None:
    """The axis that a trace follows where nobody names one: as for context, or else a lone T."""
    axis = context_axis(layout)
    return layout.axes.index("T") if axis is None and "T" in layout.axes else axis


def regions_of_rois(found: Mapping[int, rois.Roi], layout: Layout) -> Regions:
    """Those that enclose an area. They may overlap."""
    bounds, members = Box(0, 0, *layout.plane_shape), []
    for number, (name, kind, rings) in sorted(found.items()):
        if kind in ("line", "path"):
            continue
        region = region_inside(number, kind, [np.asarray(ring, float) for ring in rings], bounds)
        if region is None:
            raise ValueError(
                f"The ROI {name!r} holds no pixel of this {bounds.bottom} x {bounds.right} image. "
                "Check that they belong together."
            )
        members.append(region)
    return Regions(members, {number: roi.name for number, roi in found.items()})


def read_labels(path: Path, layout: Layout) -> Any:
    """A label image, unread, or the areas among Fiji's ROIs, numbered from 1 and named."""
    if path.suffix.lower() in rois.SUFFIXES:
        return regions_of_rois(dict(enumerate(rois.read_rois(path), 1)), layout)
    return read_label_image(path)


def read_label_image(path: Path) -> Any:
    image = one_image(read_images(path), None)
    if "S" in image.axes:
        raise ValueError(
            f"{path} is a colour picture; expected a label image, with a whole number for each "
            "region. In Cellpose, save the masks and not the outlines."
        )
    return image.pixels


def regions_by_plane(layout: Layout, labels: Any, along: int | str | None) -> RegionsIn:
    """`labels` are one plane for all, or have the image's shape, with or without its channels.

    With `along`, they may also have just that axis before Y and X.
    """
    if isinstance(labels, str | os.PathLike):
        labels = read_labels(Path(labels).expanduser(), layout)
    if isinstance(labels, Mapping):
        labels = regions_of_rois(labels, layout)
    if isinstance(labels, Regions):
        return lambda _: labels
    labels = labels if hasattr(labels, "dtype") else np.asarray(labels)
    kept = [layout.others]
    if (channels := channel_axis(layout)) is not None:
        kept.append(tuple(axis for axis in layout.others if axis != channels))
    if along is not None:
        kept.append((layout.axis(along, "along"),))
    for others in filter(None, kept):
        axes = sorted((*others, *layout.yx))
        own = Layout(tuple(layout.shape[a] for a in axes), "".join(layout.axes[a] for a in axes))
        if own.shape == labels.shape:
            places = [layout.others.index(axis) for axis in others]
            return lambda plane: Regions.of_labels(
                own.read(labels, tuple(plane[place] for place in places)), layout.plane_shape
            )
    fixed = Regions.of_labels(np.asarray(labels), layout.plane_shape)
    return lambda _: fixed


def with_units(table: pd.DataFrame, image: Image, along: int | str | None) -> pd.DataFrame:
    """Add areas in square micrometres, and each row's time in seconds or depth in micrometres."""
    if "area" in table and {"Y", "X"} <= image.steps.keys():
        area = table["area"] * math.prod(image.steps[axis] for axis in "YX")
        table.insert(list(table).index("area") + 1, "area_um2", area)
    if along is None:
        return table.drop(columns="index")
    letter = image.axes[Layout(image.pixels.shape, image.axes).axis(along, "along")]
    if name := {"T": "time", "Z": "depth"}.get(letter):
        table.insert(1, name, table["index"] * image.steps.get(letter, np.nan))
    return table
