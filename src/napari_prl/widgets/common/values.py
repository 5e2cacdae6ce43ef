"""Values that several docks show, and the work that they all run. There is no Qt here."""

import math
from collections.abc import Generator
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

Work = Generator[Any, None, Any]  # a float that it yields is its progress, from 0 to 1

# Mid-tones, which show on the dark theme and on the light.
PALETTE = ("#e08a00", "#2f9be0", "#12a57a", "#d0609e", "#e0532f", "#8f7be8", "#9aa51d", "#1fb0bd")

Percent = Annotated[
    float,
    {
        "label": "Level, %",
        "min": 1.0,
        "max": 99.9,
        "step": 0.1,
        "tooltip": "How often the true value should lie between the lower and the upper bound.",
    },
]


def choice(label: str, tooltip: str, *choices: object) -> dict[str, Any]:
    """magicgui's options for a combo box. With no `choices`, the dock offers them later."""
    options = {"widget_type": "ComboBox", "nullable": False, "choices": list(choices)}
    return {"label": label, "tooltip": tooltip, **options}


def with_interval(value: float, lower: float, upper: float) -> str:
    """Such as "4.2 [3.9, 4.6]", with the digits that the interval's width justifies."""
    scale = next((s for s in (upper - lower, value - lower, abs(value)) if 0 < s < math.inf), 1)
    decimals = max(0, 1 - math.floor(math.log10(scale)))
    text = f"{value:.{decimals}f} [{lower:.{decimals}f}, {upper:.{decimals}f}]"
    return text.replace("inf", "∞")


def fitted_contrast(values: NDArray[Any], map: str = "mean") -> tuple[float, float]:
    """Contrast limits for a map, from some of its values."""
    values = values.ravel()[:: max(1, values.size // 100_000) | 1]
    values = values[np.isfinite(values)]
    low, high = np.quantile(values, [0.0005, 0.9995]).tolist() if values.size else (0.0, 1.0)
    if map in SPREADS:
        low = 0
    elif map == "noise":
        low, high = -max(-low, high), max(-low, high)
    return (low, high) if high > low else (low, low + max(1, abs(low)))


SPREADS = ("variance", "sd", "width")
COLORMAPS = {**dict.fromkeys(SPREADS, "magma"), "noise": "PiYG"}  # of maps that are no intensities
