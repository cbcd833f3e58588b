"""Figures and pictures as data URLs, so that a page needs no other file."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure

STYLE: Any = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "cert_lightning",
    "text.parse_math": False,  # a name with dollars in it stays text
    "axes.formatter.limits": (-5, 6),
}


@dataclass
class Chart:
    title: str
    caption: str
    svg: bytes = b""

    @property
    def url(self) -> str:
        return data_url("image/svg+xml", self.svg)

    @contextmanager
    def drawing(self, height: float = 3.2, width: float = 5.4) -> Iterator[Figure]:
        with matplotlib.rc_context(STYLE):
            figure, file = Figure((width, height), layout="constrained"), io.BytesIO()
            yield figure
            figure.savefig(file, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        self.svg = file.getvalue()


def line_style(index: int) -> dict[str, Any]:
    return {"color": f"C{index % 10}", "linestyle": ["-", "--", ":", "-."][index // 10 % 4]}


def logarithmic(axis: Any) -> None:
    """Plain numbers, since mathematical text is off."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    axis.set_major_formatter("{x:,g}")
    axis.set_minor_formatter("")


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
