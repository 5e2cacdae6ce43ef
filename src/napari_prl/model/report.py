"""A model's scores on pairs, as `finetune` and `evaluate` give them and model files keep them."""

import os
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from napari_prl.files import atomic


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class PairFit(_Record):
    """How a reference was matched: noisy = gain * clean + offset, after moving it by `shift`.

    `context` counts the neighbouring planes that were used. With `shared_frames`, the reference
    held the noisy frame, which was taken out of it, or its neighbours, which were then not used.
    """

    name: str
    gain: float
    offset: float
    shift: tuple[float, float]
    held_out: bool = False
    context: int = 0
    shared_frames: bool = False

    def __str__(self) -> str:
        fit = f"gain {self.gain:.4g}, offset {self.offset:.4g}"
        drift = f"shift ({self.shift[0]:+.2f}, {self.shift[1]:+.2f}) px"
        notes = {
            f"{self.context} planes of context": self.context,
            "frames shared with the reference were left out": self.shared_frames,
            "held out": self.held_out,
        }
        return ", ".join([f"{self.name}: {fit}", drift, *(note for note in notes if notes[note])])


class Scores(_Record):
    """Means over images.

    PSNR and SSIM compare with the matched reference, over its range. `coverage` is that of
    95% intervals for the truth, with the reference's own noise allowed for;
    `reference_coverage` makes no such allowance. `region_coverage` is for 9 x 9 means.
    `calibration` maps nominal levels to coverage.
    """

    input_psnr: float
    psnr: float
    ssim: float
    coverage: float
    reference_coverage: float
    region_coverage: float
    calibration: dict[float, float]


_ROWS = {
    "psnr": ("PSNR, dB", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "coverage": ("95% coverage, pixels", ".1%"),
    "region_coverage": ("95% coverage, regions", ".1%"),
}


class Report(_Record):
    """`after` scores the model itself; `before` the one that it was fine-tuned from, if any."""

    before: Scores | None = None
    after: Scores
    improved: bool | None = None
    message: str = ""
    pairs: list[PairFit]
    left_out: list[str] = []  # planes of stacks that showed nothing to match
    harmed: list[str] = []  # planes whose mean is further from the reference than the input

    @property
    def psnr(self) -> float:
        return self.after.psnr

    @property
    def ssim(self) -> float:
        return self.after.ssim

    @property
    def coverage(self) -> float:
        return self.after.coverage

    @property
    def verdict(self) -> str:
        """What the scores come to, in plain words."""
        if self.message:
            return self.message
        gain, held = self.psnr - self.after.input_psnr, f"{self.coverage:.0%} of the time"
        if self.harmed:
            quality = (
                f"Do not use this model: it harmed {len(self.harmed)} of {len(self.pairs)} images, "
                f"such as {self.harmed[0]}, which ended further from its reference than it began."
            )
        else:
            quality = f"Denoising brought these images {gain:.1f} dB closer to their references."
        if self.coverage < 0.93:
            return f"{quality} The 95% intervals are too narrow: they hold {held}. Fine-tune it."
        wide = ", so they are wider than they need be" * (self.coverage > 0.97)
        return f"{quality} The 95% intervals hold {held}{wide}."

    def _columns(self) -> dict[str, Scores]:
        return (
            {"before": self.before, "after": self.after} if self.before else {"model": self.after}
        )

    def table(self) -> str:
        """The scores, as fixed-width text."""
        columns = self._columns()
        lines = [" " * 21 + "".join(f"{name:>8}" for name in columns)]
        for key, (label, form) in _ROWS.items():
            lines.append(
                f"{label:21}" + "".join(f"{getattr(s, key):8{form}}" for s in columns.values())
            )
        return "\n".join([*lines, f"The input's PSNR is {self.after.input_psnr:.2f} dB."])

    def matching(self) -> str:
        """A line for each pair of planes."""
        left_out = (f"{name}: left out, with no structure to match" for name in self.left_out)
        return "\n".join([*map(str, self.pairs), *left_out])

    def __str__(self) -> str:
        return "\n\n".join([self.verdict, self.table(), self.matching()])

    def plot(self, path: str | os.PathLike[str]) -> Path:
        """Draw actual against nominal coverage into a .png, .svg or .pdf file."""
        from matplotlib.figure import Figure

        figure = Figure((4, 4), dpi=150, layout="constrained")
        axes = figure.add_subplot(
            xlabel="Nominal level", ylabel="Actual coverage", xlim=(0, 1), ylim=(0, 1)
        )
        axes.axline((0, 0), slope=1, color="0.6", linestyle="--", label="ideal")
        for name, scores in self._columns().items():
            axes.plot(list(scores.calibration), list(scores.calibration.values()), "o-", label=name)
        axes.legend()
        with atomic(path := Path(path).expanduser()) as draft:
            if path.exists() and path.stat().st_size and b"Matplotlib" not in path.read_bytes():
                raise FileExistsError(
                    f"{path} is not a plot, so it is not replaced. Choose another name."
                )
            figure.savefig(draft, format=path.suffix[1:] or "png")
        return path
