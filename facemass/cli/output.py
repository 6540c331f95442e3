"""Tables, progress and JSON."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from math import isfinite
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from facemass.benchmark.measurement import Measurement
from facemass.device import Device
from facemass.errors import FacemassError
from facemass.kernel.problem import Problem
from facemass.recipe.entry import SizeKey

# Control characters but for tab and newline, those that reorder text, and undecodable bytes.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


class _LiteralConsole(Console):
    """Shows text as it is: names from users' files are not markup, emoji or terminal commands."""

    def render_str(self, text: str, *, style: Any = "", **_: Any) -> Text:
        return Text(printable(text), style)


console = _LiteralConsole(soft_wrap=True)
messages = _LiteralConsole(soft_wrap=True, stderr=True)

_TEXT_COLUMNS = {"kernel", "element", "recipe", "strategy", "device", "source", "set", "covers"}


def progress(show: bool = True) -> Progress:
    columns = (
        BarColumn(20),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    return Progress(
        *columns, console=messages, transient=True, disable=not (show and messages.is_terminal)
    )


def print_table(rows: Sequence[Mapping[str, object]], shared: Iterable[str] = ()) -> None:
    """Of the `shared` columns, those that are the same in each row go above the table."""
    if not rows:
        return
    same = [name for name in shared if len(rows) > 1 and len({row.get(name) for row in rows}) == 1]
    if heading := [f"{name} {rows[0][name]}" for name in same if rows[0].get(name, "-") != "-"]:
        console.print(", ".join(heading), style="bold")
    names = [
        name for name in dict.fromkeys(name for row in rows for name in row) if name not in same
    ]
    columns = [Column(name, justify="left" if name in _TEXT_COLUMNS else "right") for name in names]
    table = Table(
        *columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False
    )
    for row in rows:
        table.add_row(*(str(row.get(name, "-")) for name in names))
    # At its natural width: a narrow terminal wraps lines, and no figure is cut short.
    width = console.measure(table, options=console.options.update_width(1000)).maximum
    _LiteralConsole(width=width).print(table)


CASE_COLUMNS = ("kernel", "element", "precision", "layout", "factor")


def case_record(problem: Problem) -> dict[str, Any]:
    rows, columns = problem.shape
    return {
        "kernel": problem.kernel.name,
        "precision": problem.precision,
        "element": problem.element.shape if problem.element else SizeKey.of(problem).element,
        "order": problem.element and problem.element.order,
        "shape": f"{rows}x{columns}",
        "layout": problem.layout,
        "factor": problem.factor,
    }


def measurement_record(measurement: Measurement) -> dict[str, Any]:
    return case_record(measurement.problem) | {
        "elements": measurement.elements,
        "seconds": measurement.seconds,
        "gb_per_s": measurement.gb_per_s,
        "roofline_fraction": measurement.roofline_fraction,
        "error": finite(measurement.error),
        "recipe": measurement.choice.source,
        "peers": dict(measurement.peers),
    }


def case_cells(record: Mapping[str, Any]) -> dict[str, object]:
    rank = {"rank": record["rank"]} if "rank" in record else {}
    names = (*CASE_COLUMNS, "order", "shape")
    return rank | {name: "-" if record[name] is None else record[name] for name in names}


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def device_record(device: Device) -> dict[str, Any]:
    shown = ("name", "vendor", "type", "platform", "driver", "compute_units", "local_memory")
    return {key: asdict(device)[key] for key in shown} | {"architecture": device.architecture}


def write_json(
    path: Path | None, device: Mapping[str, Any], results: Sequence[Any], **more: Any
) -> None:
    if path is None:
        return
    try:
        path.write_text(json.dumps({"device": device, "results": results, **more}, indent=2) + "\n")
    except OSError as error:
        raise FacemassError(f"cannot write {path}: {error.strerror}") from None


def finite(value: float) -> float | None:
    """JSON has no NaN."""
    return value if isfinite(value) else None
