"""Figures for `bench --plot` and `tune --plot`, drawn from the records that `--json` writes."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import Any

from facemass.cli.options import writable
from facemass.cli.output import CASE_COLUMNS

Record = Mapping[str, Any]


def plot_file(text: str) -> Path:
    if not find_spec("matplotlib"):
        raise argparse.ArgumentTypeError("plots need the extra facemass[plot]")
    if not text.lower().endswith((".png", ".svg", ".pdf")):
        raise argparse.ArgumentTypeError(f"{text!r} must end in .png, .svg or .pdf")
    return writable(text)


def plot_benchmark(path: Path, title: str, records: Sequence[Record]) -> None:
    """A panel for each kind of case, with each contender's share of the roofline by size."""
    panels: dict[str, list[Record]] = {}
    for record in records:
        panels.setdefault(_label(record), []).append(record)
    peers = sorted({name for record in records for name in record["peers"]})
    with _panels(path, title, len(panels)) as all_axes:
        for axes, (label, group) in zip(all_axes, panels.items(), strict=False):
            for number, name in enumerate(["facemass", *peers]):
                times = [
                    {**r["peers"], "facemass": r["seconds"]}.get(name, float("nan")) for r in group
                ]
                shares = [
                    100 * r["roofline_fraction"] * r["seconds"] / t
                    for r, t in zip(group, times, strict=True)
                ]
                axes.plot(
                    shares,
                    "o-",
                    color=f"C{number}",
                    label=name,
                    linewidth=1.2 if number else 2.8,
                    markersize=4,
                )
            axes.set_xticks(range(len(group)), [r["order"] or r["shape"] for r in group])
            axes.set(title=label, xlabel="order" if group[0]["order"] else "shape")


def plot_search(path: Path, title: str, records: Sequence[Record]) -> None:
    """A panel for each case, with each trial by strategy, and the best so far."""
    strategies = sorted({trial["strategy"] for record in records for trial in record["trials"]})
    with _panels(path, title, len(records)) as all_axes:
        for axes, record in zip(all_axes, records, strict=False):
            floor, trials = 100 * record["roofline_fraction"] * record["seconds"], record["trials"]
            shares = [floor / trial["seconds"] if trial["seconds"] else 0 for trial in trials]
            for number, strategy in enumerate(strategies):
                own = [n for n, trial in enumerate(trials) if trial["strategy"] == strategy]
                axes.plot(own, [shares[n] for n in own], "o", color=f"C{number}", label=strategy)
            axes.plot(list(accumulate(shares, max)), "k", drawstyle="steps-post", label="best")
            axes.axhline(
                floor / (record["seconds_before"] or float("inf")), color="grey", label="before"
            )
            axes.set(title=f"{record['shape']} {_label(record)}", xlabel="trial")


def _label(record: Record) -> str:
    kernel, element, precision, layout, factor = (record[name] for name in CASE_COLUMNS)
    words = [kernel, element, precision, f"layout {layout}", factor != "none" and f"per {factor}"]
    return ", ".join(filter(None, words))


@contextmanager
def _panels(path: Path, title: str, count: int) -> Iterator[Sequence[Any]]:
    from matplotlib.figure import Figure

    across = min(count, 2 if count <= 4 else 4)
    down = -(-count // across)
    figure = Figure(figsize=(max(4.6 * across, 6.5), 3 * down + 0.9), layout="constrained")
    all_axes = [figure.add_subplot(down, across, number + 1) for number in range(count)]
    yield all_axes
    for axes in all_axes:
        axes.axhline(100, color="black", linestyle="--", linewidth=0.8)
        axes.set(ylabel="% of the roofline", ylim=(0, None))
        axes.title.set_fontsize(10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title)
    figure.legend(
        *all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False
    )
    figure.savefig(path, dpi=130)
