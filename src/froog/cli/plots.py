"""The commands' plots. Matplotlib loads only when one is asked for."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from froog.cli.common import check_writable, explain, notice, optional_library, printable
from froog.data.images import open_image
from froog.support.atomic import replacing

_FORMATS = ("png", "jpg", "jpeg", "svg", "pdf", "webp")
_MOST_PICTURES = 12
_MOST_BARS = 10
_MOST_NAMED_CLASSES = 40
_MOST_NUMBERED_CLASSES = 15
# For the scripts that Matplotlib's own font lacks.
_FALLBACK_FONTS = (
    "Noto Sans CJK JP",
    "Arial Unicode MS",
    "Hiragino Sans",
    "Microsoft YaHei",
    "Malgun Gothic",
)
_BLUE, _ORANGE = "#2b6cb0", "#dd6b20"


def prepare(path: str | None) -> bool:
    """Whether a plot is wanted. If it could not be made, say so now, before the work."""
    if path is None and os.environ.get("VIZ") != "1":
        return False
    optional_library("matplotlib", "plotting")
    if path is not None:
        if Path(path).suffix[1:].lower() not in _FORMATS:
            raise ValueError(f"cannot plot to {path}: the name must end in .{', .'.join(_FORMATS)}")
        check_writable(Path(path))
    return True


def predictions(results: Sequence[dict[str, Any]], path: str | None) -> None:
    """Each picture beside a bar chart of its likeliest classes."""
    if len(results) > _MOST_PICTURES:
        notice(f"the plot shows the first {_MOST_PICTURES} of {len(results)} pictures")
    results = results[:_MOST_PICTURES]
    with _figure(path, "froog-classify.png", (9, 2.8 * len(results))) as figure:
        for result, (left, right) in zip(results, figure.subplots(len(results), 2, squeeze=False)):
            try:
                image = open_image(result["image"], needed_side=600)
                image.thumbnail((600, 600))
                left.imshow(np.asarray(image))
            except (OSError, ValueError) as error:
                notice(f"left out of the plot: {explain(error)}")
            left.set_title(_short(os.path.basename(result["image"]), 40))
            left.set_axis_off()
            top = result["top"][:_MOST_BARS]
            bars = right.barh(range(len(top)), [100 * guess["probability"] for guess in top], color=_BLUE)
            right.bar_label(bars, fmt="%.1f%%", padding=3)
            right.set_yticks(range(len(top)), [_short(guess["label"].split(", ")[0]) for guess in top])
            right.set(xlim=(0, 118), xticks=range(0, 101, 25), xlabel="probability (%)")
            right.invert_yaxis()


def training(
    history: Sequence[dict[str, float]],
    losses: Sequence[float],
    confusion: np.ndarray,
    classes: Sequence[str],
    held_out: str,
    path: str | None,
) -> None:
    """The loss and the accuracy over the epochs, and the confusion matrix at the end."""
    epochs = np.arange(1, len(history) + 1)
    with _figure(path, "froog-train.png", (12, 6.5)) as figure:
        axes = figure.subplot_mosaic("LC\nAC", width_ratios=(2, 3))
        loss, accuracy = axes["L"], axes["A"]
        loss.plot(np.linspace(0, len(history), len(losses) + 1)[1:], losses, color=_BLUE, alpha=0.25, lw=0.8)
        loss.plot(epochs, [each["train_loss"] for each in history], ".-", color=_BLUE, label="training")
        loss.plot(epochs, [each["test_loss"] for each in history], ".-", color=_ORANGE, label=held_out)
        loss.set(ylabel="loss", ylim=(0, None))
        loss.legend(frameon=False)
        accuracy.plot(epochs, [100 * each["test_accuracy"] for each in history], ".-", color=_ORANGE)
        accuracy.set(xlabel="epoch", ylabel=f"{held_out} accuracy (%)")
        accuracy.sharex(loss)
        accuracy.xaxis.get_major_locator().set_params(integer=True)
        _confusion(axes["C"], confusion, classes)
        axes["C"].set_title(f"{history[-1]['test_accuracy']:.1%} of {confusion.sum():,} {held_out} images")


def finetuning(losses: Sequence[float], held_out: Sequence[float], path: str | None) -> None:
    """The loss of each step, and the held-out one before and after each epoch."""
    with _figure(path, "froog-finetune.png", (8, 4.5)) as figure:
        axes, epochs = figure.subplots(), len(held_out) - 1
        axes.plot(
            np.linspace(0, epochs, len(losses) + 1)[1:], losses, ".-", ms=2, color=_BLUE, label="training"
        )
        if np.isfinite(held_out).all():
            axes.plot(held_out, "o-", color=_ORANGE, label="held out")
        axes.set(xlabel="epoch", ylabel="loss for each token", ylim=(0, None))
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend(frameon=False)


def _confusion(axes: Any, counts: np.ndarray, classes: Sequence[str]) -> None:
    shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted class", ylabel="true class")
    axes.spines[:].set_visible(True)
    if len(classes) <= _MOST_NAMED_CLASSES:
        names = [_short(name, 18) for name in classes]
        slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if max(map(len, names)) > 2 else {}
        axes.set_xticks(range(len(names)), names, **slant)
        axes.set_yticks(range(len(names)), names)
    if len(classes) > _MOST_NUMBERED_CLASSES:
        axes.figure.colorbar(image, label="share of the true class")
        return
    for row, column in zip(*np.nonzero(counts)):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour)


@contextmanager
def _figure(path: str | None, fallback: str, size: tuple[float, float]) -> Iterator[Any]:
    """A figure to draw on, which is then saved to `path`, or without one shown in a window."""
    import matplotlib
    from matplotlib import font_manager

    installed = font_manager.get_font_names()
    style: Any = {
        "text.parse_math": False,  # a name with two dollar signs is not a formula
        "text.usetex": False,
        "font.family": ["DejaVu Sans", *(font for font in _FALLBACK_FONTS if font in installed)],
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with matplotlib.rc_context(style), _one_notice_of_missing_glyphs():
        if path is None:
            from matplotlib import pyplot

            figure = pyplot.figure(figsize=size, layout="constrained")
        else:
            from matplotlib.figure import Figure

            figure = Figure(figsize=size, layout="constrained")
        yield figure
        if path is None and (
            figure.canvas.required_interactive_framework or "inline" in pyplot.get_backend()
        ):
            pyplot.show()
            return
        with replacing(Path(path or fallback)) as draft:
            figure.savefig(draft, format=Path(path or fallback).suffix[1:].lower(), dpi=110)
        notice(f"plot saved to {path}" if path else f"there is no display, so the plot is in {fallback}")


@contextmanager
def _one_notice_of_missing_glyphs() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        yield
    lacking = f"no installed font has all the letters of the plot; try installing {_FALLBACK_FONTS[0]}"
    for message in {lacking if "missing from" in str(each.message) else str(each.message) for each in caught}:
        notice(message)


def _short(text: str, length: int = 28) -> str:
    text = " ".join(printable(text).split())
    return text if len(text) <= length else text[: length - 1] + "…"
