"""Communication figures: attention, reception, transmit probabilities and token content."""

import math

import numpy as np
from plotly.colors import hex_to_rgb, sample_colorscale

from firmware_bridge.arrays import FloatArray
from hil.report.figures.style import BLUE, TEXT_COLOUR, Figure, Json, build_axis, build_layout
from hil.report.history import Decisions, History

MAX_TOKENS_DRAWN = 3000
_CELL_SIZE = 0.96
_BLUES = [[0, "#f1f6fb"], [0.5, "#6aaed6"], [1, "#08407f"]]


def plot_communication(history: History) -> list[Figure]:
    decisions = history.decisions
    return [
        _plot_attention(decisions),
        _plot_reception(decisions),
        _plot_transmit_probabilities(decisions),
        _plot_token_embedding(history),
    ]


def _plot_attention(decisions: Decisions) -> Figure:
    name = "attention"
    title = "Attention by sender"
    if not decisions.attention.any():
        return Figure(name, title, "No attention was recorded: this policy reports none, or it received no token.")
    with np.errstate(invalid="ignore"):
        means = (decisions.attention * decisions.held).sum(0, float) / decisions.held.sum(0)
    caption = "Mean attention on a sender's token, over the decisions at which the receiver held one."
    return Figure(name, title, caption, *_build_matrix(means, "Attention"))


def _plot_reception(decisions: Decisions) -> Figure:
    name = "reception"
    title = "Reception by sender"
    if not decisions.held.any():
        return Figure(name, title, "No vehicle ever held a token.")
    fractions = decisions.held.mean(0)
    np.fill_diagonal(fractions, np.nan)
    caption = "The fraction of decisions at which the receiver held a token of the sender."
    return Figure(name, title, caption, *_build_matrix(fractions, "Fraction"))


def _build_matrix(values: FloatArray, scale_title: str) -> tuple[list[Json], Json]:
    """Return traces and layout for `values` [receiver, sender]. Cells are bars: a heatmap is rasterized in SVG."""
    receivers, senders = np.nonzero(np.isfinite(values))
    finite_values = values[receivers, senders].round(3)
    count = len(values)
    max_value = float(finite_values.max(initial=0.01))
    # Plotly warns at each bar whose colour is a number, so only an empty trace uses the scale, for its legend.
    scale = {
        "color": [0],
        "cmin": 0,
        "cmax": max_value,
        "colorscale": _BLUES,
        "colorbar": _build_colour_bar(scale_title),
    }
    colour_bar_trace = {"mode": "markers", "x": [None], "y": [None], "marker": scale, "hoverinfo": "skip"}
    cell_colours = sample_colorscale(
        [[stop, f"rgb{hex_to_rgb(colour)}"] for stop, colour in _BLUES], np.clip(finite_values / max_value, 0, 1)
    )
    cells = {
        "type": "bar",
        "x": senders + 1,
        "base": receivers + 1 - _CELL_SIZE / 2,
        "y": np.full(len(finite_values), _CELL_SIZE),
        "width": _CELL_SIZE,
        "customdata": np.column_stack((receivers + 1, finite_values)),
        "marker": {"color": cell_colours, "line": {"width": 0}},
        "hovertemplate": "receiver %{customdata[0]}, sender %{x}: %{customdata[1]:.3f}<extra></extra>",
    }
    labels = {
        "mode": "text",
        "x": senders + 1,
        "y": receivers + 1,
        "text": [f"{value:.2f}" for value in finite_values],
        "textfont": {"color": ["white" if value > 0.6 * max_value else TEXT_COLOUR for value in finite_values]},
        "hoverinfo": "skip",
    }
    ticks = {
        "dtick": math.ceil(count / 11),
        "tick0": 1,
        "tickangle": 0,
        "showgrid": False,
        "showline": False,
        "ticks": "",
    }
    x = build_axis("Sender", range=[0.5, count + 0.5], **ticks)
    y = build_axis("Receiver", range=[count + 0.5, 0.5], **ticks)
    return [cells, colour_bar_trace, labels] if count <= 8 else [cells, colour_bar_trace], build_layout(
        x, y, barmode="overlay", showlegend=False
    )


def _build_colour_bar(title: str) -> Json:
    return {"title": {"text": title, "side": "right"}, "thickness": 10, "outlinewidth": 0}


def _plot_transmit_probabilities(decisions: Decisions) -> Figure:
    name = "transmit-probabilities"
    title = "Transmit probabilities"
    is_finite = np.isfinite(decisions.transmit_probabilities)
    if not is_finite.any():
        return Figure(name, title, "No decision was recorded.")
    edges = np.histogram_bin_edges(np.append(decisions.transmit_probabilities[is_finite].astype(float), (0, 1)), 25)
    data = [
        {
            "type": "bar",
            "name": label,
            "x": (edges[:-1] + edges[1:]) / 2,
            "y": np.histogram(decisions.transmit_probabilities[is_finite & mask], edges)[0],
            "marker": {"color": colour},
        }
        for label, mask, colour in (
            ("not transmitted", ~decisions.sent, "#b8c0cc"),
            ("transmitted", decisions.sent, BLUE),
        )
    ]
    caption = f"Vehicles transmitted at {decisions.sent.mean():.1%} of {decisions.sent.size:,} decisions."
    if (decisions.transmit_probabilities == decisions.sent).all():
        caption += " The policy reports no transmit probability."
    return Figure(
        name,
        title,
        caption,
        data,
        build_layout(build_axis("Transmit probability"), build_axis("Decisions"), barmode="stack"),
    )


def project_principal_components(tokens: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Standardize `tokens` [token, field]. Return their first two principal components and the variance ratios."""
    std = tokens.std(0)
    scaled = np.pad((tokens - tokens.mean(0)) / np.where(std, std, 1), ((0, 0), (0, 1)))
    variances, eigenvectors = np.linalg.eigh(scaled.T @ scaled)
    return scaled @ eigenvectors[:, :-3:-1], variances[:-3:-1].clip(0) / variances.sum()


def _plot_token_embedding(history: History) -> Figure:
    name = "tokens"
    title = "Token content"
    decisions = history.decisions
    rows, senders = np.nonzero(decisions.sent & np.isfinite(decisions.tokens).all(-1))
    tokens = decisions.tokens[rows, senders].astype(float)
    if len(tokens) < 2 or not np.ptp(tokens, axis=0).any():
        return Figure(name, title, "Fewer than two different tokens were sent.")
    projected, fractions = project_principal_components(tokens)
    sample_indices = np.sort(np.random.default_rng(0).permutation(len(tokens))[:MAX_TOKENS_DRAWN])
    times_s = (decisions.times_s[rows[sample_indices]] - history.task_start_s).round(1)
    points = {
        "mode": "markers",
        "x": projected[sample_indices, 0].round(3),
        "y": projected[sample_indices, 1].round(3),
        "customdata": np.column_stack((times_s, senders[sample_indices] + 1)),
        "marker": {
            "color": times_s,
            "colorscale": "Viridis",
            "size": 7 if len(sample_indices) < 500 else 4,
            "opacity": 0.75,
            "colorbar": _build_colour_bar("Task time (s)"),
        },
        "hovertemplate": "vehicle %{customdata[1]} at %{customdata[0]} s<extra></extra>",
    }
    count = (
        f"{len(sample_indices):,} of the {len(tokens):,}"
        if len(sample_indices) < len(tokens)
        else f"The {len(tokens):,}"
    )
    caption = f"{count} tokens sent, on the principal components of their standardized fields."
    x, y = (
        build_axis(f"Component {component} ({fraction:.0%} of the variance)")
        for component, fraction in enumerate(fractions, 1)
    )
    return Figure(name, title, caption, [points], build_layout(x, y))
