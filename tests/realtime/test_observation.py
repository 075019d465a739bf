"""The verdict of a flight that was not observed to its end, from agent logs that are written here."""

import contextlib
from pathlib import Path

import pytest

from hil.backends.phases import Phase
from hil.backends.realtime.agent_log import LogFooter, LogHeader, TickRecord, get_agent_log_path
from hil.backends.realtime.ground.merge import AgentLogMerger
from hil.config.run_config import load_run_config
from hil.experiments.results import make_result
from hil.link.channel.records import DELIVERY_STATUS_NAMES
from hil.recording.recorder import Recorder

SAFETY_MEASURES = {"collisions", "fence_breaches", "failsafes", "min_separation_m"}
LANDED = [(10, 10, 0), (10, 20, 0)]
AIRBORNE = [(10, 10, 15), (10, 20, 20)]


def merge_flight(*final_ticks, has_armed_field=True):
    """Each of `final_ticks` follows the task, and has each vehicle's position or None. Above 0 m a vehicle is armed."""
    run_config = load_run_config(
        "rescue", {"vehicles": 2, "duration_s": 1, "policy": "scripted", "expect": {"score": {"min": 0}}}
    )
    with contextlib.closing(Recorder(Path("flight.mcap"), DELIVERY_STATUS_NAMES, run_config.scenario)) as recorder:
        merger = AgentLogMerger(run_config, Path("agents"), "run", False, recorder, None)
        schedule = merger.schedule
        phases = [Phase.TAKE_OFF] * schedule.task_start + [Phase.TASK] * 10 + [Phase.LAND] * len(final_ticks)
        for vehicle in range(2):
            lines = [LogHeader(run_id="run", vehicle=vehicle, firmware="test", shadow=False, state=(0,) * 6)]
            for tick, positions in enumerate([AIRBORNE] * schedule.task_end + list(final_ticks)):
                position = positions[vehicle]
                record = TickRecord(
                    tick=tick,
                    phase=phases[tick],
                    stamp_s=tick / 10,
                    state=position and (*position, 0, 0, 0),
                    setpoint=(0, 0, 0),
                    interventions=0,
                    lost_control=False,
                    low_battery_return=False,
                    armed=not position or position[2] > 0,
                )
                lines.append(record)
            lines.append(LogFooter(error="", notes=[], counts={}, lateness_p99_ms=1))
            path = get_agent_log_path(Path("agents"), "run", vehicle)
            path.parent.mkdir(parents=True, exist_ok=True)
            excluded = set() if has_armed_field else {"armed"}
            path.write_text("".join(line.model_dump_json(exclude=excluded) + "\n" for line in lines))
        merger.finish_merge()
    assert merger.errors == []
    return make_result(run_config, "field", Path(), merger.build_outcome(), None)


def get_safety_expectations(result):
    return {
        expectation.measure: expectation.held
        for expectation in result.expectations
        if expectation.measure in SAFETY_MEASURES
    }


@pytest.mark.parametrize("has_armed_field", [True, False])
def test_flight_observed_until_disarmed_passes(has_armed_field):
    result = merge_flight(LANDED, has_armed_field=has_armed_field)
    assert result.verdict == "pass"
    assert get_safety_expectations(result)["collisions"]


@pytest.mark.parametrize("has_armed_field", [True, False])
def test_log_that_ends_while_armed_is_invalid(has_armed_field):
    result = merge_flight([LANDED[0], AIRBORNE[1]], has_armed_field=has_armed_field)
    assert result.verdict == "invalid"
    assert result.error == "NotObserved: vehicle 2: its recording ends before it disarmed"
    assert get_safety_expectations(result) == {}


def test_collision_is_reported_although_a_log_ends_while_armed():
    result = merge_flight([(10, 10, 15), (10, 10, 15.5)])
    assert result.verdict == "fail"
    expectations = get_safety_expectations(result)
    assert "collisions" in expectations
    assert not any(expectations.values())


def test_stale_position_causes_neither_a_pass_nor_a_collision():
    result = merge_flight([None, AIRBORNE[0]], LANDED)
    assert result.error == "NotObserved: vehicle 1: its position is unknown for 0.1 s"
    assert result.measures["collisions"] == 0
    assert result.min_separation_m == 10
    assert get_safety_expectations(result) == {}
