"""Figures of events, link statistics, separation and ground clearance against task time."""

import math
from typing import Any

import numpy as np

from hil.link.channel.records import DELIVERY_STATUS_NAMES, DeliveryStatus
from hil.report.figures.style import (
    BLUE,
    GREEN,
    ORANGE,
    PURPLE,
    RED,
    SKY,
    Figure,
    Json,
    build_axis,
    build_layout,
    escape_label,
)
from hil.report.history import History
from hil.report.key_events import (
    CLEARANCE_KINDS,
    DROPOUT_KINDS,
    INTERVENTION_KIND,
    Separation,
    Span,
    find_event_spans,
    find_intervention_spans,
    to_key_event,
)
from hil.report.runs import Run

_MAX_BARS = 100
_MAX_POINTS = 2000
_MAX_SHADED_SPANS = 50
_MAX_INTERVENTION_ROWS = 8
_MAX_LABEL_LENGTH = 17
_MARGINS = {"l": 116, "r": 16, "t": 28, "b": 42}  # The same for all, so that their time axes align.
_DROP_COLOURS = (RED, ORANGE, PURPLE, "#7f2704", SKY, "#333333", "#999999", "#8c6d31", BLUE)
_SPAN_COLOURS = {
    "scenario": PURPLE,
    "operator override": BLUE,
    "dropout": RED,
    "height": RED,
    INTERVENTION_KIND: ORANGE,
}


def plot_timelines(run: Run, history: History, separation: Separation) -> list[Figure]:
    plots = _Timelines(history)
    bounds = run.scenario.expect.get("min_separation_m")
    return [
        plots.plot_events(),
        plots.plot_loss(),
        plots.plot_airtime(),
        *([] if run.result.agent else [plots.plot_token_age(run.result.decision_s)]),
        plots.plot_separation(separation, bounds.min if bounds else None),
        *([] if run.scenario.terrain is None else [plots.plot_clearance(run)]),
    ]


def _get_span_group(span: Span) -> str:
    if span.kind in DROPOUT_KINDS:
        return "dropout"
    if span.kind in CLEARANCE_KINDS.values():
        return "height"
    if span.kind == "by hand":  # The stored kind of an operator override.
        return "operator override"
    if span.kind == INTERVENTION_KIND:
        return INTERVENTION_KIND
    return "scenario"


def _build_line(name: str, x: Any, y: Any, colour: str) -> Json:
    return {"name": name, "x": x.round(2), "y": y.round(3), "mode": "lines", "line": {"color": colour, "width": 1.5}}


def _build_limit(name: str, times_s: Any, limit: float) -> Json:
    line = _build_line(name, times_s[[0, -1]], np.full(2, limit), RED)
    return line | {"line": {"color": RED, "width": 1, "dash": "dash"}}


class _Timelines:
    def __init__(self, history: History) -> None:
        self._history = history
        self._task_start_s = history.task_start_s
        self._spans = find_event_spans(history)
        task_s = max(history.task_end_s - self._task_start_s, 1)
        self._bin_s = math.ceil(task_s / _MAX_BARS)
        # A short last bin is merged into the previous one, where a single frame would show as high utilization.
        self._edges_s = np.append(np.arange(0, task_s - self._bin_s / 2, self._bin_s), task_s)

    def plot_events(self) -> Figure:
        spans = self._spans + find_intervention_spans(self._history)
        if not spans:
            return Figure(
                "events",
                "Events",
                "No event was scripted, no vehicle dropped out, and the safety filter never intervened.",
            )
        has_row_per_vehicle = (
            len({span.vehicle for span in spans if span.kind == INTERVENTION_KIND}) <= _MAX_INTERVENTION_ROWS
        )

        def get_row_label(span: Span) -> str:
            label = (
                span.kind if span.kind in (INTERVENTION_KIND, *DROPOUT_KINDS, *CLEARANCE_KINDS.values()) else span.text
            )
            return (
                f"{span.vehicle}: {label}"
                if span.vehicle and (has_row_per_vehicle or label != INTERVENTION_KIND)
                else label
            )

        spans.sort(key=lambda span: (span.kind == INTERVENTION_KIND, span.vehicle, span.start_s))
        rows = {name: row for row, name in enumerate(dict.fromkeys(map(get_row_label, spans)))}
        spans_by_group = {group: [span for span in spans if _get_span_group(span) == group] for group in _SPAN_COLOURS}
        data = [
            {
                "type": "bar",
                "orientation": "h",
                "name": group,
                "base": [round(span.start_s, 1) for span in group_spans],
                "x": [round(span.end_s - span.start_s, 1) for span in group_spans],
                "y": [rows[get_row_label(span)] for span in group_spans],
                "width": 0.55,
                "hovertext": [escape_label(to_key_event(span).text) for span in group_spans],
                "hovertemplate": "%{hovertext}<br>from %{base} s<extra></extra>",
                "marker": {"color": _SPAN_COLOURS[group], "line": {"color": _SPAN_COLOURS[group], "width": 1}},
            }
            for group, group_spans in spans_by_group.items()
            if group_spans
        ]
        labels = [
            escape_label(name if len(name) <= _MAX_LABEL_LENGTH else name[: _MAX_LABEL_LENGTH - 1] + "…")
            for name in rows
        ]
        y = build_axis("", tickvals=list(rows.values()), ticktext=labels, range=[len(rows) - 0.5, -0.5], ticks="")
        layout = self._build_layout(y, shaded=False) | {"barmode": "overlay", "height": 84 + 19 * len(rows)}
        caption = "Scripted events, dropouts and safety filter interventions. A number is a vehicle id."
        return Figure("events", "Events", caption, data, layout)

    def plot_loss(self) -> Figure:
        deliveries = self._history.deliveries
        deliveries = deliveries[deliveries["status"] != DeliveryStatus.DUPLICATED]
        if not len(deliveries):
            return Figure("loss", "Loss", "No token crossed the link.")
        colours = {DeliveryStatus.DELIVERED: "#b7e0d2"} | dict(
            zip(list(DeliveryStatus)[DeliveryStatus.LOST :], _DROP_COLOURS, strict=True)
        )
        data = []
        for status in sorted(
            np.unique(deliveries["status"]).tolist(), key=lambda status: status == DeliveryStatus.DELIVERED
        ):
            sent_s = (deliveries["sent_s"][deliveries["status"] == status] - self._task_start_s).round(3)
            counts = np.histogram(sent_s, self._edges_s)[0]
            data.append(
                self._build_bars(
                    DELIVERY_STATUS_NAMES[status].replace("_", " "), counts, colours[DeliveryStatus(status)]
                )
            )
        dropped_count = int((deliveries["status"] >= DeliveryStatus.LOST).sum())
        caption = (
            f"Delivery status per token and receiver, by send time: "
            f"{dropped_count:,} of {len(deliveries):,} were dropped "
            f"({dropped_count / len(deliveries):.1%})."
        )
        return Figure(
            "loss",
            "Loss",
            caption,
            data,
            self._build_layout(build_axis(f"Count in {self._bin_s} s")) | {"barmode": "stack"},
        )

    def plot_airtime(self) -> Figure:
        times_s, total_s = self._history.airtime.T
        if not total_s.any():
            return Figure(
                "airtime", "Airtime", "No time on air was recorded: nothing was sent, or the link has no known rate."
            )
        cumulative_s = np.append(0, total_s)[np.searchsorted(times_s - self._task_start_s, self._edges_s[:-1] - 1e-6)]
        utilization_percent = 100 * np.diff(cumulative_s, append=total_s[-1]) / np.diff(self._edges_s)
        caption = f"{total_s[-1]:.3g} s on air in all. Radios that send at the same time add up."
        layout = self._build_layout(build_axis("On air (%)", rangemode="tozero")) | {"showlegend": False}
        return Figure(
            "airtime", "Airtime", caption, [self._build_bars("on air", utilization_percent.round(3), BLUE)], layout
        )

    def plot_token_age(self, decision_s: float) -> Figure:
        decisions = self._history.decisions
        held = decisions.held.sum((1, 2))
        ages = decisions.ages
        if not held.any():
            return Figure("token-age", "Token age", "No vehicle ever held a token.")
        scale = np.where(held, decision_s, np.nan)
        times_s = decisions.times_s - self._task_start_s
        data = [
            _build_line("oldest", times_s, scale * ages.max((1, 2)), SKY),
            _build_line("mean", times_s, scale * ages.clip(0).sum((1, 2)) / np.maximum(held, 1), BLUE),
        ]
        caption = "Of the tokens in all inboxes at each decision. In a gap, every inbox was empty."
        return Figure(
            "token-age", "Token age", caption, data, self._build_layout(build_axis("Age (s)", rangemode="tozero"))
        )

    def plot_separation(self, separation: Separation, min_allowed_m: float | None) -> Figure:
        if np.isnan(separation.distances_m).all():
            return Figure("separation", "Separation", "Separation needs at least two vehicles.")
        starts = np.arange(0, len(separation.distances_m), math.ceil(len(separation.distances_m) / _MAX_POINTS))
        times_s = self._history.times_s[starts] - self._task_start_s
        data = [_build_line("nearest two vehicles", times_s, np.fmin.reduceat(separation.distances_m, starts), GREEN)]
        if min_allowed_m is not None:
            data.append(_build_limit("minimum allowed", times_s, min_allowed_m))
        caption = "Sampled at each tick. The verdict also checks between ticks, so its minimum can be lower."
        return Figure(
            "separation",
            "Separation",
            caption,
            data,
            self._build_layout(build_axis("Distance (m)", rangemode="tozero")),
        )

    def plot_clearance(self, run: Run) -> Figure:
        heights_m = run.terrain.get_heights_above_ground(self._history.positions)
        starts = np.arange(0, len(heights_m), math.ceil(len(heights_m) / _MAX_POINTS))
        times_s = self._history.times_s[starts] - self._task_start_s
        highest_m = np.fmax.reduceat(np.fmax.reduce(heights_m, axis=1), starts)
        lowest_m = np.fmin.reduceat(np.fmin.reduce(heights_m, axis=1), starts)
        data = [
            _build_line("highest vehicle", times_s, highest_m, SKY),
            _build_line("lowest vehicle", times_s, lowest_m, GREEN),
        ]
        bounds = run.scenario.expect.get("min_ground_clearance_m")
        if bounds and bounds.min is not None:
            data.append(_build_limit("minimum allowed", times_s, bounds.min))
        bounds = run.scenario.expect.get("max_height_agl_m")
        if bounds and bounds.max is not None and (highest_m > bounds.max / 2).any():
            data.append(_build_limit("maximum allowed", times_s, bounds.max))
        caption = "Height above the ground. Take-off, landing and a scripted fall do not count towards the verdict."
        layout = self._build_layout(build_axis("Height (m)", rangemode="tozero"))
        return Figure("clearance", "Ground clearance", caption, data, layout)

    def _build_bars(self, name: str, heights: Any, colour: str) -> Json:
        widths = np.diff(self._edges_s)
        return {
            "type": "bar",
            "name": name,
            "x": self._edges_s[:-1] + widths / 2,
            "y": heights,
            "width": 0.85 * widths,
            "marker": {"color": colour},
        }

    def _build_layout(self, y: Json, shaded: bool = True) -> Json:
        """Return the common timeline layout. With `shaded`, the intervals of swarm-wide events get a background."""
        shades = [
            {"type": "rect", "yref": "paper", "x0": span.start_s, "x1": span.end_s, "y0": 0, "y1": 1}
            | {
                "fillcolor": _SPAN_COLOURS[_get_span_group(span)],
                "opacity": 0.12,
                "line": {"width": 0},
                "layer": "below",
            }
            for span in self._spans
            if shaded and not span.vehicle
        ]
        x = build_axis("Task time (s)", range=[-self._task_start_s, self._history.end_s - self._task_start_s])
        return build_layout(
            x, y | {"fixedrange": True}, 190, margin=_MARGINS, shapes=shades[:_MAX_SHADED_SPANS], showlegend=True
        )
