"""A recording's topics as CSV, streamed row by row. Times are seconds since the task began."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.world_frame import WorldFrame
from hil.onboard.action_types import ACTION_COLUMNS, is_velocity_action
from hil.recording.reader import read_messages
from hil.recording.topics import get_decision_mask, get_goals
from hil.report.experiments import ExperimentSummary
from hil.report.export.altitudes import describe_altitudes
from hil.report.runs import Run

Rows = Iterator[Sequence[object]]
_AXES = ("north", "east", "up")


class RunTables:
    """Each `iterate_*_rows` method yields the header of one CSV file, then its rows."""

    def __init__(self, run: Run) -> None:
        self._run = run
        task_start_ticks = (
            tick for _, tick, message in read_messages(run.recording, ["/phases"]) if message["phase"] == "task"
        )
        self._task_start_tick = next(task_start_ticks, 0)

    def iterate_track_rows(self) -> Rows:
        world = WorldFrame(**self._run.scenario.origin.model_dump())
        phase = ""
        column_patterns = ("{}_m", "{}_mps", "estimate_{}_m", "setpoint_{}_mps")
        vector_columns = (pattern.format(axis) for pattern in column_patterns for axis in _AXES)
        geodetic_columns = "latitude_deg", "longitude_deg", "altitude_m"
        yield "time_s", "vehicle", "phase", *geodetic_columns, *vector_columns, "guard", "height_agl_m"
        latest = {}
        for topic, time_s, message in self._read_messages("/phases", "/truth", "/poses", "/setpoints"):
            latest[topic] = message
            if topic == "/phases":
                phase = message["phase"]
            elif topic == "/setpoints":
                truth = latest["/truth"]
                estimates = latest["/poses"]["position_m"]
                columns = truth["position_m"], truth["velocity_mps"], estimates, message["velocity_mps"]
                for vehicle, (intervention, *vectors) in enumerate(zip(message["guard"], *columns, strict=True), 1):
                    position = vectors[0]
                    geodetic: Sequence[float | None] = (None, None, None)
                    height_m = None
                    if None not in position:
                        height_m = round(position[2] - self._run.terrain.get_ground_height(*position[:2]), 3) + 0.0
                        latitude, longitude, altitude = world.to_geodetic(*position)
                        geodetic = round(latitude, 8), round(longitude, 8), round(altitude, 3)
                    yield time_s, vehicle, phase, *geodetic, *itertools.chain(*vectors), intervention, height_m

    def iterate_decision_rows(self) -> Rows:
        area = self._run.area
        fields = range(1, len(self._run.result.token_bits) + 1)
        header = "time_s", "vehicle", "goal_north_m", "goal_east_m", "speaking_weight", "sent"
        # The goal columns already hold the horizontal part of a goal.
        action = self._run.result.action
        action_columns = slice(0 if is_velocity_action(action) else 2, None)
        action_names = (f"action_{name}" for name in ACTION_COLUMNS[action][action_columns])
        yield *header, *(f"token_{field}" for field in fields), *action_names
        for _, time_s, message in self._read_messages("/decisions"):
            goals = area.from_map(np.array(get_goals(message), float)).round(3).tolist()
            columns = goals, message["speaking_weight"], message["sent"], message["token"]
            rows = enumerate(zip(*columns, strict=True), 1)
            for vehicle, (goal, transmit_probability, sent, token) in itertools.compress(
                rows, get_decision_mask(message)
            ):
                yield (
                    time_s,
                    vehicle,
                    *goal,
                    transmit_probability,
                    int(sent),
                    *(value if sent else None for value in token),
                    *message["action"][vehicle - 1][action_columns],
                )

    def iterate_inbox_rows(self) -> Rows:
        yield "time_s", "vehicle", "sender", "age_s", "attention"
        for _, time_s, message in self._read_messages("/decisions"):
            columns = message["round"], message["stamps"], message["attention"]
            for row, (decision_index, stamps, attention) in enumerate(zip(*columns, strict=True)):
                for slot, stamp in enumerate(stamps):
                    if stamp >= 0:
                        age_s = round((decision_index - stamp) * self._run.result.decision_s, 1)
                        yield time_s, row + 1, slot + 1 + (slot >= row), age_s, attention[slot]

    def iterate_delivery_rows(self) -> Rows:
        yield "sent_s", "ended_s", "sender", "receiver", "fate", "corrupted"
        task_start_s = self._task_start_tick * TICK_S
        for _, _, message in self._read_messages("/link"):
            columns = (message[name] for name in ("sent_s", "due_s", "sender", "receiver", "fate", "corrupted"))
            for sent_s, due_s, sender, receiver, status, corrupted in zip(*columns, strict=True):
                # Adding 0.0 turns -0.0 into 0.0.
                yield (
                    round(sent_s - task_start_s, 6) + 0.0,
                    round(due_s - task_start_s, 6) + 0.0,
                    sender,
                    receiver,
                    status,
                    int(corrupted),
                )

    def iterate_event_rows(self) -> Rows:
        yield "time_s", "vehicle", "kind", "edge", "text"
        for _, time_s, event in self._read_messages("/events"):
            yield (
                time_s,
                event["vehicle"] or None,
                event["kind"],
                "begins" if event["begins"] else "ends",
                event["text"],
            )

    def iterate_site_rows(self) -> Rows:
        yield "time_s", "site", "kind", "state", "north_m", "east_m"
        for _, _, message in self._read_messages("/sites"):
            columns = (message[name] for name in ("task_tick", "number", "kind", "state", "position_m"))
            for tick, site_id, kind, state, (north, east) in zip(*columns, strict=True):
                yield round(tick * TICK_S, 1), site_id, kind, state, round(north, 3), round(east, 3)

    def iterate_result_rows(self) -> Rows:
        result = self._run.result
        metadata = result.model_dump(
            include={"verdict", "error", "name", "task", "backend", "policy", "vehicles", "seed"}
        )
        row = metadata | {"link": result.link.name, "steered": "; ".join(result.steered)} | result.measures
        row["altitudes"] = describe_altitudes(self._run.scenario)
        yield list(row)
        yield list(row.values())

    def _read_messages(self, *topics: str) -> Iterator[tuple[str, float, Any]]:
        for topic, tick, message in read_messages(self._run.recording, topics):
            yield topic, round((tick - self._task_start_tick) * TICK_S, 1), message


def iterate_summary_rows(experiment: ExperimentSummary) -> Rows:
    measures = list(dict.fromkeys(name for row in experiment.rows for name in row.means if name != "score"))
    yield "scenario", "policy", "link", "runs", "passed", "score", "score_low", "score_high", *measures
    for row in experiment.rows:
        values = row.episodes, row.passed, row.score, *(row.interval or (None, None)), *map(row.means.get, measures)
        yield row.scenario, row.policy, row.link, *values
