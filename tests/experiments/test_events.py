"""Events that change nothing are refused, and an outage during which no token was sent gives a note."""

import re
from pathlib import Path

import pytest
import yaml
from helpers import run_hil, write_scenario
from hypothesis import given
from hypothesis import strategies as st

import hil
from hil.config.links import load_link
from hil.config.run_config import load_run_config
from hil.scenario.redundancy import find_redundant_events
from hil.scenario.schema import Scenario
from hil.scenario.timeline import Timeline

BLACKOUT = {"at_s": 5, "link": "blackout", "for_s": 10}


def make_fault(fault, at_s, vehicle=1, **fields):
    return {"at_s": at_s, "fault": fault, "vehicle": vehicle, **fields}


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([BLACKOUT, {"at_s": 5, "link": "ideal"}], r"events\[1\].*events\[2\].* overrides it"),
        ([BLACKOUT, BLACKOUT], r"events\[2\].*events\[1\].* same effect"),
        ([BLACKOUT, {"at_s": 6, "for_s": 2, "link": {"loss": 1, "delay_ms": 5}}], r"events\[2\].*events\[1\]"),
        ([{"at_s": 5, "link": "lossy20"}], "the scenario's link already"),
        ([{"at_s": 5, "link": {"rate_bps": 64000, "delay_ms": 100, "loss": 0.2, "burst_s": 1}}], "scenario's link"),
        ([{"at_s": 5, "wind": {"from_deg": 90}}], "the scenario's wind already"),
        ([{"at_s": 5, "partition": [[1, 2, 3]]}], "separates none of the 3"),
        ([{"at_s": 5, "partition": []}], "separates no vehicles"),
        ([{"at_s": 5, "partition": [[1]]}, {"at_s": 6, "partition": [[3, 2]]}], r"events\[2\].*events\[1\]"),
        ([BLACKOUT, {"at_s": 6, "for_s": 2, "partition": [[1]]}], r"events\[2\].*events\[1\].* drops every"),
        ([BLACKOUT, make_fault("babble", 6, for_s=2)], r"events\[2\].*events\[1\].* drops every"),
        ([BLACKOUT, {"at_s": 4, "for_s": 12, "fault": "broker_restart"}], r"events\[1\].*events\[2\].* drops every"),
        ([{"at_s": 19.99, "link": "blackout"}], "after the last tick"),
        ([make_fault("motor_failure", 5), make_fault("gps_drift", 9)], r"events\[2\].*events\[1\].* cancels"),
        ([make_fault("agent_crash", 5), make_fault("agent_crash", 9)], r"events\[2\].*events\[1\]"),
        ([make_fault("agent_hang", 5, for_s=3), make_fault("babble", 12)], r"events\[2\].*events\[1\].* removed"),
        ([make_fault("gps_off", 1), make_fault("agent_crash", 15)], r"events\[2\].*events\[1\].* removed"),
        ([make_fault("battery_drain", 1, remaining_s=5), make_fault("motor_failure", 9)], "removed vehicle 1"),
        ([make_fault("battery_drain", 1), make_fault("battery_drain", 9)], r"events\[2\].*events\[1\].* overrides"),
        ([make_fault("battery_drain", 1, remaining_s=1300)], "endurance_s, 1200"),
    ],
)
def test_redundant_event_is_refused_with_its_cause(events, expected):
    with pytest.raises(hil.InputError, match=expected):
        hil.check(write_scenario(events=events))


@pytest.mark.parametrize(
    "events",
    [
        [{"at_s": 5, "link": "blackout"}, {"at_s": 9, "link": "lossy20"}],
        [{"at_s": 1, "link": "sik"}, BLACKOUT],
        [{"at_s": 5, "partition": [[1]]}, {"at_s": 9, "partition": [[1, 2, 3]]}],
        [BLACKOUT, {"at_s": 6, "partition": [[1]]}],
        [make_fault("agent_crash", 5), make_fault("motor_failure", 9), make_fault("agent_crash", 9, vehicle=2)],
        [make_fault("agent_hang", 5, for_s=0.5), make_fault("agent_crash", 9)],
        [make_fault("battery_drain", 1), make_fault("battery_drain", 9, remaining_s=50)],
    ],
)
def test_overlapping_events_that_each_change_a_tick_are_accepted(events):
    assert len(hil.check(write_scenario(events=events))["events"]) == len(events)


@given(st.lists(st.tuples(st.integers(0, 5), st.none() | st.integers(1, 4), st.sampled_from([0, 0.5, 1])), max_size=5))
def test_link_event_is_redundant_exactly_when_the_timeline_is_equal_without_it(event_values):
    def get_losses(events):
        timeline = Timeline(Scenario(task="rescue", duration_s=6, link={}, events=events))
        return [timeline.get_conditions(tick).link.loss for tick in range(0, 60, 10)]

    events = [{"at_s": at_s, "for_s": for_s, "link": {"loss": loss}} for at_s, for_s, loss in event_values]
    expected = [
        index for index in range(len(events)) if get_losses(events[:index] + events[index + 1 :]) == get_losses(events)
    ]
    scenario = Scenario(task="rescue", duration_s=6, link={}, events=events)
    assert [redundant.index for redundant in find_redundant_events(scenario)] == expected


def test_overridden_blackout_exits_2():
    events = [{"at_s": 30, "link": "blackout", "for_s": 60}, {"at_s": 30, "link": "ideal"}]
    process = run_hil("run", write_scenario(duration_s=180, events=events), "--backend", "fast")
    assert (process.returncode, re.findall(r"events\[\d\]", process.stderr)) == (2, ["events[1]", "events[2]"])
    assert not Path("runs").exists()


def test_link_override_removes_the_event_that_it_makes_redundant():
    scenario = write_scenario(events=[BLACKOUT, {"at_s": 2, "wind": {"speed_mps": 5}}])
    result = hil.run(scenario, backend="fast", link="blackout")
    assert (result.error, result.link.delivered) == (None, 0)
    assert result.notes[0].startswith("not used after an override: events[1] (link at 5 s)")
    assert [event.kind for event in load_run_config(Path(result.folder) / "scenario.yaml").scenario.events] == ["wind"]


def test_stored_run_with_a_redundant_event_opens():
    directory = Path(hil.run(write_scenario(), backend="fast").folder)
    path = directory / "scenario.yaml"
    events = [{"at_s": 5, "link": load_link("lossy20").model_dump(mode="json")}]
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | {"events": events}))
    assert hil.write_report(directory).is_file()
    assert all(exported.is_file() for exported in hil.export(directory))
    assert hil.replay(directory)["verdict"] == "pass"


@pytest.mark.parametrize("backend", ["fast", "builtin"])
def test_outage_without_tokens_gives_a_note(backend):
    events = [{"at_s": 2, "for_s": 1, "partition": [[1]]}, BLACKOUT]
    scenario = write_scenario(policy="scripted-silent", events=events, expect={"score": {"min": 0}})
    result = hil.run(scenario, backend=backend)
    assert (result.verdict, result.events_without_effect) == ("pass", [])
    assert "events[2] (link) was applied, but no token met it" in result.notes
    assert "events[1] (partition) was applied, but no token met it" in result.notes


def test_wind_event_that_restores_the_scenarios_wind_is_observed():
    events = [{"at_s": 2, "wind": {"speed_mps": 5}}, {"at_s": 9, "wind": {}}]
    assert hil.run(write_scenario(events=events), backend="fast").error is None
