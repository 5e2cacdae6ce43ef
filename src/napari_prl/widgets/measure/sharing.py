"""The Export and Copy buttons: an answer's way to a file or to the clipboard."""

from collections.abc import Callable
from pathlib import Path

from qtpy.QtWidgets import QApplication

from napari_prl.errors import USERS_ERRORS
from napari_prl.widgets.common.controls import ask_for_new_file, row
from napari_prl.widgets.measure import exports, figures, view
from napari_prl.widgets.measure.answer import Answer
from napari_prl.widgets.measure.charts import Chart


class Sharing:
    """`final` gives what is on show, or raises ValueError. `tell` shows the user a message."""

    def __init__(
        self, final: Callable[[], tuple[Answer, Chart]], tell: Callable[[str], object]
    ) -> None:
        self._final, self._tell = final, tell
        parts = (*exports.TABLES, "Figure")
        self.buttons = row(
            view.menu_button(
                "Export", "Save a table as CSV, or the figure.", parts, self._ask_to_export
            ),
            view.menu_button(
                "Copy",
                "Copy a table, the figure, Python that gives the same numbers, or a methods "
                "sentence.",
                (*parts, *exports.TEXTS),
                self.copy,
            ),
        )

    def export(self, path: Path, which: str = "Profiles") -> None:
        """Write the figure to an .svg, .pdf or .png path, or a table to a .csv."""
        try:
            exports.write(*self._final(), path, which)
            self._tell(f"Saved {path}.")
        except USERS_ERRORS as error:
            self._tell(str(error))

    def copy(self, which: str) -> None:
        """Put a table, the figure, the script or the methods text on the clipboard."""
        try:
            answer, chart = self._final()
            if which == "Figure":
                picture = figures.picture(exports.figure_of(answer, chart))
                QApplication.clipboard().setImage(view.as_image(picture))
            else:
                QApplication.clipboard().setText(exports.text_of(answer, which))
            self._tell("Copied.")
        except USERS_ERRORS as error:
            self._tell(str(error))

    def _ask_to_export(self, which: str) -> None:
        kinds = exports.FIGURE_TYPES if which == "Figure" else {"CSV (*.csv)": ".csv"}
        if path := ask_for_new_file(self.buttons, f"Export {which.lower()}", which.lower(), kinds):
            self.export(path, which)
