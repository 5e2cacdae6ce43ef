"""Tables as files: the same columns and encoding from the command and from the docks."""

from pathlib import Path
from typing import Any

import pandas as pd


def with_units_in_names(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns={"time": "time_s", "depth": "depth_um"})


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """With a quote before any text that a spreadsheet would run as a formula."""

    def quoted(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    texts = [name for name, kind in table.dtypes.items() if not pd.api.types.is_numeric_dtype(kind)]
    return table.assign(**{str(name): table[name].map(quoted) for name in texts})


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """The byte-order mark lets Excel read a µ."""
    as_text(with_units_in_names(table)).to_csv(path, index=False, encoding="utf-8-sig")
