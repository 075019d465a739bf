"""Whole runs of a program that knows only the environment variables."""

import json
import shlex
import sys
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
from helpers import FLIGHT_BACKENDS, WALL_CLOCK_BACKENDS, is_slow, write_scenario

import hil
from hil.backends.external import runner, team
from hil.recording.reader import read_topic

PLAIN_AGENT = shlex.join([sys.executable, str(Path(__file__).with_name("plain_agent.py"))])
LOCKSTEP_AGENT = f"{PLAIN_AGENT} --lockstep"


def read_summaries(result):
    """Return the JSON line that each program printed at its end."""
    paths = sorted(Path(result.folder, "logs").glob("agent-*.log"))
    return [json.loads(path.read_text().splitlines()[-1]) for path in paths]


@pytest.mark.parametrize("backend", FLIGHT_BACKENDS)
def test_lockstep_program_is_scored_and_reported(backend):
    scenario = write_scenario(task="recon", vehicles=2, duration_s=15, seed=3, expect={"missed_landings": {"max": 0}})
    command = f"{LOCKSTEP_AGENT} --forge-sensors --sensor-log sensors-{{}}.jsonl"
    result = hil.run(scenario, backend=backend, agent=command, out="run")
    assert (result.verdict, result.policy, result.agent_lockstep) == ("pass", "agent", True), result
    assert result.measures["coverage"] > 0.3
    assert result.measures["true_findings"] > 0
    assert not result.phases_not_flown

    summaries = read_summaries(result)
    assert result.link.sent == sum(summary["sent"] for summary in summaries) == 300
    assert result.link.delivered == sum(len(summary["received"]) for summary in summaries)
    assert result.link.delivered + result.link.dropped == 300
    assert result.link.dropped > 0
    assert result.link.rejected == 20
    assert {topic for topic in summaries[0]["topics"] if topic.endswith("/2")} == {"team/2"}

    briefing, *messages = map(json.loads, Path("sensors-1.jsonl").read_text().splitlines())
    jsonschema.validate(briefing, hil.schema("briefing"))
    assert not {"seed", "events"} & set(briefing)
    validator = jsonschema.Draft202012Validator(hil.schema("sensors"))
    for message in messages:
        validator.validate(message)
    assert [message["tick"] for message in messages] == list(range(len(messages)))
    assert list(dict.fromkeys(message["phase"] for message in messages)) == ["take-off", "task", "return"]

    page = hil.write_report("run").read_text()
    assert "<td>team/1</td>" in page
    assert "&#34;note&#34;: &#34;&lt;b&gt;&#34;" in page
    with pytest.raises(hil.InputError, match="an agent program flew it"):
        hil.replay("run")


@pytest.mark.parametrize("backend", WALL_CLOCK_BACKENDS)
def test_program_without_handshake_runs_in_real_time(backend):
    scenario = write_scenario(task="recon", vehicles=2, duration_s=3, link={"delay_ms": 250}, expect={})
    result = hil.run(scenario, backend=backend, agent=PLAIN_AGENT)
    assert (result.verdict, result.agent_lockstep) == ("pass", False), result
    assert result.speed <= 1.01
    delays_s = [delay_s for summary in read_summaries(result) for _, _, delay_s in summary["received"]]
    assert len(delays_s) == result.link.sent == 60
    assert min(delays_s) >= 0.25


def test_lockstep_run_with_faults_repeats_from_another_directory(monkeypatch):
    events = [
        {"at_s": 1, "link": "blackout", "for_s": 2},
        {"at_s": 4, "vehicle": 2, "fault": "babble", "for_s": 2},
        {"at_s": 6, "vehicle": 1, "fault": "agent_hang", "for_s": 3},
        {"at_s": 10, "vehicle": 3, "fault": "agent_crash"},
    ]
    scenario = write_scenario(duration_s=15, events=events, policy=None, agent=f"{LOCKSTEP_AGENT} --no-landing")
    first = hil.run(scenario, backend="builtin", out="first")
    assert first.error is None
    assert (first.measures["failsafes"], first.measures["agent_crashes"]) == (2, 0)
    assert first.phases_not_flown == ["landing"]
    sent_ticks = [
        tick
        for _, message in read_topic(Path("first/flight.mcap"), "/link")
        for sender, tick in zip(message["sender"], message["task_tick"], strict=True)
        if sender == 1
    ]
    assert set(sent_ticks) == set(range(150)) - set(range(60, 90))
    assert json.loads(Path("first/logs/agent-2.log").read_text())["sent"] == 150

    monkeypatch.chdir("first/logs")
    second = hil.run("../scenario.yaml", backend="builtin", out="../../second")
    assert (second.measures, second.link) == (first.measures, first.link)
    for topic in ("/truth", "/link"):
        assert list(read_topic(Path("../../second/flight.mcap"), topic)) == list(
            read_topic(Path("../flight.mcap"), topic)
        )


def test_program_rejoins_lockstep_after_broker_restart():
    events = [{"at_s": 1, "fault": "broker_restart", "for_s": 0.5}]
    scenario = write_scenario(vehicles=2, duration_s=10, link="ideal", events=events, expect={"score": {"min": 0}})
    result = hil.run(scenario, backend="builtin", agent=LOCKSTEP_AGENT)
    assert result.error is None
    assert 100 < result.link.sent <= 190


def test_crash_fails_a_suite_and_is_never_reused():
    write_scenario(vehicles=1, duration_s=3)
    Path("suite.yaml").write_text("scenarios: [short.yaml]\npolicies: [scripted, silent]")
    options = {"backend": "builtin", "agent": f"{LOCKSTEP_AGENT} --crash-at-s 1", "out": "suite", "jobs": 1}
    summary = hil.suite("suite.yaml", **options)
    assert (summary["verdict"], summary["cases"]) == ("fail", 1)
    assert "agent_crashes = 1" in ElementTree.parse("suite/junit.xml").find(".//failure").get("message")
    result = json.loads(Path(summary["groups"][0]["runs"][0]["folder"], "result.json").read_text())
    assert "exited with status 1" in result["notes"][0]
    assert "RuntimeError: a scripted error" in result["notes"][0]
    assert not Path(result["folder"], "code.sha256").exists()


@is_slow
def test_sweep_compares_program_with_policy():
    scenario = write_scenario(task="recon", vehicles=1, duration_s=10)
    summary = hil.sweep(scenario, policies="scripted", agents=LOCKSTEP_AGENT, seeds=1, backend="builtin", jobs=1)
    assert [row["policy"] for row in summary["rows"]] == ["scripted", LOCKSTEP_AGENT]
    assert summary["rows"][1]["score"] > 0
    assert summary["rows"][1]["means"]["agent_crashes"] == 0


@pytest.mark.parametrize("command", ["sleep 100", "true"])
def test_program_that_never_takes_off_fails(monkeypatch, command):
    monkeypatch.setattr(runner, "TAKE_OFF_TIMEOUT_S", 0.5)
    scenario = write_scenario(vehicles=1, events=[{"at_s": 5, "vehicle": 1, "fault": "gps_off"}])
    result = hil.run(scenario, backend="builtin", agent=command, out="run")
    assert (result.verdict, result.missed) == ("fail", ["missed_take_offs = 1 (max 0)"])
    assert "sent nothing over HIL_MAVLINK_URL" in result.notes[0]
    assert hil.write_report("run").exists()


def test_program_that_stops_answering_fails(monkeypatch):
    monkeypatch.setattr(team, "ANSWER_TIMEOUT_S", 0.2)
    Path("silent.py").write_text(
        "import os, paho.mqtt.client as mqtt\n"
        "client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)\n"
        "client.connect('127.0.0.1', int(os.environ['HIL_MQTT_URL'].rpartition(':')[2]))\n"
        "client.publish('hil/tick/1', '-1')\n"
        "client.publish('hil/findings/1', '{\"north_m\": 1}')\n"
        "client.loop_forever()\n"
    )
    result = hil.run(write_scenario(vehicles=1), backend="builtin", agent=f"{shlex.quote(sys.executable)} silent.py")
    assert (result.verdict, result.measures["agent_crashes"], result.link.rejected) == ("fail", 1, 1)
    assert "did not answer a tick" in result.notes[0]
    assert "hil/findings/1: east_m: Field required" in result.notes[1]


def test_run_that_cannot_keep_up_is_invalid():
    result = hil.run(write_scenario(vehicles=1), backend="builtin", agent=PLAIN_AGENT, speed=10_000)
    assert result.verdict == "invalid"
    assert result.error.startswith("TooSlow: ")


@pytest.mark.parametrize("autopilot", WALL_CLOCK_BACKENDS)
def test_program_flies_on_a_bench(autopilot):
    Path("fleet.yaml").write_text(
        json.dumps({"vehicles": [{"system_id": system_id, "simulated": autopilot} for system_id in (7, 9)]})
    )
    scenario = write_scenario(task="recon", duration_s=3, expect={"missed_landings": {"max": 0}})
    result = hil.run(scenario, backend="bench", fleet="fleet.yaml", agent=LOCKSTEP_AGENT)
    assert (result.verdict, result.agent_lockstep) == ("pass", False), result
    assert result.link.sent == 60
