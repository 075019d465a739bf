"""The common plot style: a white background, and a palette that is safe for colour blindness and print."""

import html
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

TEXT_COLOUR = "#1f2937"
_AXIS_COLOUR = "#6b7280"
_GRID_COLOUR = "#eceef1"
BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
RED = "#d55e00"
PURPLE = "#cc79a7"
SKY = "#56b4e9"
SERIES = (BLUE, ORANGE, GREEN, PURPLE, RED, SKY, "#333333", "#8c6d31")


@dataclass(frozen=True)
class Figure:
    """A plotly figure. `name` is its HTML id. If `data` is empty, the page shows only `caption`, with the reason."""

    name: str
    title: str
    caption: str
    data: list[Json] = field(default_factory=list)
    layout: Json = field(default_factory=dict)


def escape_label(text: object) -> str:
    """Escape `text`, because plotly interprets tags and links in every label."""
    return html.escape(str(text), quote=False)


def build_axis(title: str, **settings: Any) -> Json:
    """Return a plotly axis. `settings` are plotly axis attributes, which override the defaults."""
    return {
        "title": {"text": title, "standoff": 8},
        "showline": True,
        "linecolor": _AXIS_COLOUR,
        "gridcolor": _GRID_COLOUR,
        "ticks": "outside",
        "ticklen": 4,
        "zeroline": False,
        "automargin": True,
        **settings,
    }


def build_layout(x: Json, y: Json, height: int = 320, **settings: Any) -> Json:
    """Return a plotly layout with the axes `x` and `y`, `height` in pixels, and further attributes in `settings`."""
    return {
        "xaxis": x,
        "yaxis": y,
        "height": height,
        "font": {"family": "Helvetica, Arial, sans-serif", "size": 12, "color": TEXT_COLOUR},
        "margin": {"l": 72, "r": 16, "t": 30, "b": 44},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "hovermode": "closest",
        **settings,
    }
