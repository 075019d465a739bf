"""Figures of score against bytes on air, and against token loss."""

import math
from collections.abc import Callable
from dataclasses import replace

from hil.report.experiments import SummaryRow
from hil.report.figures.style import SERIES, Figure, Json, build_axis, build_layout, escape_label

_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "cross", "x", "star", "pentagon")
_MAX_SEPARATE_SCENARIOS = 12
_INTERVAL_CAPTION = "Bars are 95% intervals of the mean score."


def plot_scores(rows: list[SummaryRow]) -> list[Figure]:
    rows = [row for row in rows if row.score is not None and row.interval]
    if not rows:
        return [Figure("scores", "Scores", "No run gave a score that can be trusted.")]
    scenarios: dict[str, list[SummaryRow]] = {}
    for row in rows:
        scenarios.setdefault(row.scenario, []).append(row)
    if not 1 < len(scenarios) <= _MAX_SEPARATE_SCENARIOS or any(
        len({row.link for row in group_rows}) < 2 for group_rows in scenarios.values()
    ):
        return [_plot_against_bytes(rows), _plot_against_loss(rows)]
    # Colour encodes the policy and marker shape the link, so each scenario needs separate figures.
    return [
        replace(figure, name=f"{figure.name}-{index}", title=f"{figure.title}: {name}")
        for index, (name, group_rows) in enumerate(scenarios.items(), 1)
        for figure in (_plot_against_bytes(group_rows), _plot_against_loss(group_rows))
    ]


def _plot_against_bytes(rows: list[SummaryRow]) -> Figure:
    """The x axis is log10(1 + bytes), so that it can show policies that send nothing."""
    data = _build_series(rows, lambda row: math.log10(1 + max(row.bytes_on_air or 0, 0)), connect_points=False)
    max_bytes = max(row.bytes_on_air or 0 for row in rows)
    ticks = [0, *(10**power for power in range(1, math.ceil(math.log10(max(max_bytes, 10))) + 1))]
    tick_positions = [math.log10(1 + tick) for tick in ticks]
    x = build_axis("Bytes on air in an episode", tickvals=tick_positions, ticktext=[f"{tick:,}" for tick in ticks])
    return Figure(
        "score-bytes",
        "Score against bytes",
        _INTERVAL_CAPTION,
        data,
        _build_layout(x | {"range": [-0.2, tick_positions[-1] + 0.2]}),
    )


def _plot_against_loss(rows: list[SummaryRow]) -> Figure:
    losses: dict[tuple[str, str], list[float]] = {}
    for row in rows:
        if row.loss is not None:
            losses.setdefault((row.scenario, row.link), []).append(row.loss)
    name = "score-loss"
    title = "Score against loss"
    if not losses:
        return Figure(name, title, "No token crossed a link.")

    def get_loss_percent(row: SummaryRow) -> float:
        link_losses = losses[row.scenario, row.link]
        return 100 * (sum(link_losses) / len(link_losses) if row.loss is None else row.loss)

    data = _build_series(
        [row for row in rows if (row.scenario, row.link) in losses], get_loss_percent, connect_points=True
    )
    caption = _INTERVAL_CAPTION
    if any(row.loss is None for row in rows):
        caption += " A policy that sends nothing is drawn at the mean loss of the other policies on its link."
    return Figure(name, title, caption, data, _build_layout(build_axis("Tokens dropped, as measured (%)")))


def _build_layout(x: Json) -> Json:
    return build_layout(x, build_axis("Score", range=[-0.03, 1.05]), 380, showlegend=True)


def _build_series(rows: list[SummaryRow], get_x: Callable[[SummaryRow], float], connect_points: bool) -> list[Json]:
    """Return traces with a colour for each policy, and a marker for each link (each scenario if there is one link)."""
    policies, links, scenarios = (
        list(dict.fromkeys(getattr(row, key) for row in rows)) for key in ("policy", "link", "scenario")
    )
    key = "link" if len(links) > 1 else "scenario"
    categories = links if len(links) > 1 else scenarios
    symbols = {category: _SYMBOLS[index % len(_SYMBOLS)] for index, category in enumerate(categories)}
    data: list[Json] = []
    for index, policy in enumerate(policies):
        colour = SERIES[index % len(SERIES)]
        group_rows = sorted((row for row in rows if row.policy == policy), key=get_x)
        means = [row.score or 0 for row in group_rows]
        bounds = [row.interval or (0, 0) for row in group_rows]
        error_bars = {
            "array": [high - mean for mean, (_, high) in zip(means, bounds, strict=True)],
            "arrayminus": [mean - low for mean, (low, _) in zip(means, bounds, strict=True)],
        }
        group = {"legendgroup": str(index), "name": escape_label(policy)}
        data.append(
            group
            | {
                "mode": "lines+markers" if connect_points and len(scenarios) == 1 else "markers",
                "x": [get_x(row) for row in group_rows],
                "y": means,
                "error_y": error_bars | {"thickness": 1, "width": 3},
                "marker": {"color": colour, "size": 8, "symbol": [symbols[getattr(row, key)] for row in group_rows]},
                "line": {"color": colour, "width": 1, "dash": "dot"},
                "hovertext": [
                    escape_label(f"{row.scenario}, {row.policy} on {row.link}: {row.score:.3f}") for row in group_rows
                ],
                "hoverinfo": "text",
                "showlegend": False,
            }
        )
        data.append(group | {"x": [None], "y": [None], "mode": "lines", "line": {"color": colour, "width": 4}})
    if 1 < len(categories) <= len(_SYMBOLS):
        for category, symbol in symbols.items():
            marker = {"color": "#6b7280", "size": 8, "symbol": symbol}
            data.append({"name": escape_label(category), "x": [None], "y": [None], "mode": "markers", "marker": marker})
    return data
