"""The page of `hil link coverage`."""

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from hil.link.coverage import Coverage, SiteGrid
from hil.report.figures.style import BLUE, RED, TEXT_COLOUR, Figure, Json, build_axis, build_layout
from hil.report.page import render_page
from hil.report.radio_map import choose_contour_levels
from hil.scenario.area import Area
from hil.scenario.link_profile import LinkProfile
from hil.scenario.schema import Scenario

_COLOUR_LIMIT_DB = 30
_CONTOUR_COLOUR = "#4b5563"


def render_coverage_page(
    link: LinkProfile, scenario: Scenario, area: Area, grid: SiteGrid, coverage: Coverage, summary: dict[str, float]
) -> str:
    figure = _plot_coverage(area, grid, coverage, scenario.origin.altitude_m)
    return render_page(
        "coverage.html",
        ("elements.js", "plots.js", "experiment.js"),
        {"figures": [figure]},
        figure=figure,
        link=link,
        scenario=scenario,
        summary=summary,
    )


def _plot_coverage(area: Area, grid: SiteGrid, coverage: Coverage, origin_altitude_m: float) -> Figure:
    altitudes_m = (grid.positions[..., 2] + origin_altitude_m).round(2)
    axes = {"x": grid.east_m.round(1), "y": grid.north_m.round(1)}
    traces: list[Json] = [
        {
            **axes,
            "type": "heatmap",
            "z": coverage.margins_db.round(1),
            "customdata": np.dstack((coverage.diffraction_db, altitudes_m)).round(1),
            "zmin": -_COLOUR_LIMIT_DB,
            "zmax": _COLOUR_LIMIT_DB,
            "zsmooth": "best",
            "colorscale": [[0, RED], [0.5, "white"], [1, BLUE]],
            "colorbar": {"title": {"text": "Margin, dB"}, "thickness": 14},
            "hovertemplate": "%{y:.0f} m north, %{x:.0f} m east, ground at %{customdata[1]:.0f} m<br>"
            "margin %{z} dB, diffraction loss %{customdata[0]} dB<extra></extra>",
        }
    ]
    if np.ptp(altitudes_m):
        levels_m = choose_contour_levels(altitudes_m)
        contours = {"start": levels_m[0], "end": levels_m[-1], "size": levels_m[1] - levels_m[0], "showlabels": True}
        traces.append(axes | _build_contour("ground altitude, m", altitudes_m, contours, _CONTOUR_COLOUR, 0.6))
    if coverage.margins_db.min() < 0 < coverage.margins_db.max():
        contours = {"start": 0, "end": 0, "size": 1}
        traces.append(axes | _build_contour("margin of 0 dB", coverage.margins_db.round(2), contours, "#7f2704", 2))
    traces += [
        _build_outline("area", area.ground, "solid"),
        _build_outline("fence", area.airspace, "dash"),
        {
            "name": coverage.source_name,
            "x": [coverage.source[1]],
            "y": [coverage.source[0]],
            "mode": "markers",
            "marker": {
                "symbol": "triangle-up",
                "size": 14,
                "color": TEXT_COLOUR,
                "line": {"color": "white", "width": 1},
            },
        },
    ]
    x_axis = build_axis("East, m", range=[grid.east_m[0], grid.east_m[-1]], constrain="domain", showgrid=False)
    y_axis = build_axis("North, m", range=[grid.north_m[0], grid.north_m[-1]], constrain="domain", scaleanchor="x")
    return Figure(
        "coverage",
        f"Link margin between the {coverage.source_name} and a vehicle {coverage.height_m:g} m above the ground",
        "The median, without shadowing. At 0 dB, 10% of the frames are lost; at -3 dB, 90%.",
        traces,
        build_layout(x_axis, y_axis, height=680),
    )


def _build_contour(name: str, values: object, contours: Json, colour: str, width_px: float) -> Json:
    return {
        "type": "contour",
        "name": name,
        "z": values,
        "autocontour": False,
        "contours": {"coloring": "none", **contours},
        "line": {"color": colour, "width": width_px},
        "hoverinfo": "skip",
    }


def _build_outline(name: str, region: BaseGeometry, dash: str) -> Json:
    """A row of NaN ends each ring, which makes plotly break the line there."""
    rings = shapely.get_rings(shapely.get_parts(region))
    points = np.vstack([np.vstack((shapely.get_coordinates(ring), [np.nan, np.nan])) for ring in rings]).round(1)
    return {
        "name": name,
        "x": points[:, 1].tolist(),
        "y": points[:, 0].tolist(),
        "mode": "lines",
        "line": {"color": TEXT_COLOUR, "width": 1.2, "dash": dash},
        "hoverinfo": "skip",
    }
