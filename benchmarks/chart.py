"""Draw the JSON files of `python -m benchmarks` as bars: one panel for each workload."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.report import Results, fastest_peer, medians

_COLOURS = {"froog": "#1b8a4b", "froog-eager": "#9fd3b3"}
_PEER_COLOUR = "#9aa3ad"


def panel(axes: Axes, title: str, results: Results, rows: int) -> None:
    times, peer = medians(results), fastest_peer(results)
    names = sorted(times, key=times.__getitem__)
    labels = [f"{float(f'{times[name] * 1e3:.3g}'):,g} ms" for name in names]
    colours = [_COLOURS.get(name, _PEER_COLOUR) for name in names]
    bars = axes.barh(names, [min(times.values()) / times[name] for name in names], 0.72, color=colours)
    axes.bar_label(bars, labels, padding=3, fontsize=9)
    if peer and "froog" in times:
        title += f": {times[peer] / times['froog']:.2f}× {peer}"
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.set(xlim=(0, 1.3), ylim=(rows - 0.5, -0.5), xticks=[])
    axes.tick_params(length=0, labelsize=9)
    axes.spines[:].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument(
        "files", nargs="+", type=Path, help="of one machine; a later one overrides an earlier"
    )
    parser.add_argument("--out", default="benchmarks.png", help="a .png, .svg or .pdf (default: %(default)s)")
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD")
    options = parser.parse_args()
    records: list[dict[str, Any]] = [json.loads(path.read_text()) for path in options.files]
    if any(record.get("version") != 1 for record in records):
        parser.error("expected the files that `python -m benchmarks --json` writes, in version 1")
    if len(machines := {record["hardware"] for record in records}) > 1:
        parser.error(f"the files come from different hardware: {'; '.join(sorted(machines))}")
    found = {name: results for record in records for name, results in record["workloads"].items()}
    shown = [name for name in options.only or found if medians(found.get(name, {}))]
    if not shown:
        parser.error("there is no timing to draw")

    columns = min(3, len(shown))
    lines = [shown[start : start + columns] for start in range(0, len(shown), columns)]
    bars = [max(len(medians(found[name])) for name in line) for line in lines]
    size = 4 * max(columns, 2), 0.5 + sum(0.45 + 0.25 * count for count in bars)
    figure = Figure(size, layout="constrained")
    grid = figure.add_gridspec(len(lines), columns, height_ratios=bars, hspace=0.08)
    for row, line in enumerate(lines):
        for column, name in enumerate(line):
            panel(figure.add_subplot(grid[row, column]), name, found[name], bars[row])
    figure.suptitle(f"Speed on {machines.pop()}: longer is faster", parse_math=False)
    figure.savefig(options.out, dpi=130)


if __name__ == "__main__":
    main()
