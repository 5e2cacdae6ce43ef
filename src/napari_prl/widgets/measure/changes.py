"""How the Measure dock learns that the layers have changed under an answer."""

from napari.layers import Labels, Shapes
from napari.utils.events import Event
from napari.viewer import Viewer

from napari_prl.errors import USERS_ERRORS
from napari_prl.widgets.common import runs
from napari_prl.widgets.common.panel import Emitter
from napari_prl.widgets.measure.answer import Question
from napari_prl.widgets.measure.channels import Channels
from napari_prl.widgets.measure.shapes import Painted

_OF_ANY_LAYER = ("scale", "translate", "rotate", "shear", "affine", "units", "data", "set_data")
_OF_IMAGES = (*_OF_ANY_LAYER, "visible", "blending")
_OF_SHAPES = (*_OF_ANY_LAYER, "edge_width", "edge_color")
_OF_LABELS = (*_OF_ANY_LAYER, "paint", "selected_label", "colormap")


class Changes:
    """`edits` counts those of the ROIs, as a checksum can miss them in large or lazy labels."""

    def __init__(self, viewer: Viewer) -> None:
        self._viewer, self.edits = viewer, 0
        self._point: tuple[float, ...] = ()

    def emitters(self, rois: Shapes | Labels | None) -> list[Emitter]:
        """The events after which an answer may be out of date."""
        images = filter(runs.is_image, self._viewer.layers)
        found = [getattr(image.events, name) for image in images for name in _OF_IMAGES]
        if isinstance(rois, Shapes):
            found += [getattr(rois.events, name) for name in _OF_SHAPES]
            found.append(rois.selected_data.events.items_changed)
        elif rois is not None:
            found += [getattr(rois.events, name) for name in _OF_LABELS]
        return found

    def note_question(self) -> None:
        self._point = self._viewer.dims.point

    def note_event(self, event: Event) -> None:
        """One of the ROIs' layer. Undo emits only what a move of the sliders does."""
        undone = event.type == "set_data" and self._viewer.dims.point == self._point
        self.edits += undone or event.type in ("paint", "data")

    def still_holds(self, asked: Question, channels: Channels) -> bool:
        """napari has no event for an edit in place of a hidden layer, as a denoised source is."""
        settings = asked.settings
        try:
            now = channels.of(settings.image, settings.all_channels)
        except USERS_ERRORS:
            return False
        if [one.result for one in now] != [one.result for one in asked.channels]:
            return False
        if isinstance(asked.rois, Painted):
            return asked.rois.key == Painted.of(self._viewer, settings.rois, self.edits).key
        return True
