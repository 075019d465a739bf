"""Reports to a ground station: what counts, who can send one, and that each backend agrees."""

import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, create_simulator, write_scenario

import hil
from hil.config.run_config import load_run_config
from hil.config.suites import load_suite
from hil.errors import InputError
from hil.recording.reader import read_topic

STATION = {"north_m": 0, "east_m": 0}
# The station is number 4. It receives vehicle 1 alone, which does not receive vehicle 3.
CHAIN_LINK = {"rate_bps": 19_200, "loss": 0.1, "blocked": [[3, 1], [1, 3], [2, 4], [3, 4]], "relay": {"max_hops": 2}}
REPORTING_POLICY = """
import numpy as np
import hil
from hil.link.codec import TokenFormat
from hil.tasks.rescue import Candidate

class Honest(hil.Script):
    terms = hil.Terms(TokenFormat((1, 32, 32)), decision_s=0.2, report_field=0)

    def speak(self, observations):
        notices = observations[:, self.briefing.task.first_notice :][:, :3]
        return notices[:, 0] > 0, notices

    def act(self, observations, heard):
        return self.candidates(observations)[1][:, Candidate.OWN_SWEEP]

class Guessing(Honest):
    generator = np.random.default_rng(0)

    def speak(self, observations):
        tokens = self.generator.uniform(-1, 1, (len(observations), 3))
        tokens[:, 0] = 1
        return np.ones(len(observations), bool), tokens
"""


def compute_means(scenario, seed_count=8, **overrides):
    metrics = create_simulator(scenario, range(seed_count), **overrides).run_episodes()
    return {name: values.mean() for name, values in metrics.items()}


@pytest.mark.parametrize("task", ["rescue", "recon"])
def test_only_reported_targets_count(task):
    overrides = {"policy": "scripted", "ground_station": STATION, "duration_s": 80}
    connected = compute_means(task, link="ideal", **overrides)
    assert connected["reported_share"] == pytest.approx(connected["found_share"], abs=0.05)
    assert connected["time_to_report_s"] < 3
    assert connected["false_reports"] == 0
    station_blocked = {"blocked": [[vehicle, 5] for vehicle in range(1, 5)]}
    cut_off = compute_means(task, link=station_blocked, **overrides)
    assert cut_off["found_share"] > 0.3
    assert cut_off["reported_share"] == 0
    assert cut_off["score"] == pytest.approx(cut_off.get("coverage", 0) / 2)
    assert connected["score"] > cut_off["score"]


def test_script_flies_back_into_range_to_report():
    metrics = compute_means("rescue", policy="scripted", ground_station=STATION, link={"range_m": 90})
    assert metrics["reported_share"] > 0.85 * metrics["found_share"] > 0.4
    assert metrics["time_to_report_s"] > 30


def test_users_policy_can_report_and_guessing_gains_little():
    Path("reporting.py").write_text(REPORTING_POLICY)
    overrides = {"ground_station": STATION, "link": "ideal", "duration_s": 100}
    honest = compute_means("rescue", 16, policy="reporting.py:Honest", **overrides)
    assert honest["reported_share"] == pytest.approx(honest["found_share"], abs=0.03)
    guessing = compute_means("rescue", 16, policy="reporting.py:Guessing", **overrides)
    assert guessing["found_share"] > 0.6
    assert guessing["reported_share"] < 0.15  # Its 2,000 guesses would cover the area seven times.
    assert guessing["false_reports"] == 4 * 4


@pytest.mark.parametrize(
    ("scenario", "overrides", "message"),
    [
        ("rescue", {"ground_station": STATION}, "tokens of student have no report_field"),
        ("ridge", {"policy": "scripted-silent"}, "tokens of scripted-silent have no report_field"),
        ("delivery", {"ground_station": STATION}, "delivery has no findings to report"),
        ("rescue", {"expect.reported_share.min": 0.5}, "reported_share: needs a ground_station"),
        ("rescue", {"link": {"relay": {}, "on_loss": "stall"}}, "a flood needs"),
    ],
)
def test_settings_without_meaning_are_refused(scenario, overrides, message):
    with pytest.raises(InputError, match=message):
        load_run_config(scenario, overrides)


def test_built_in_suite_keeps_the_script_where_the_chosen_policy_cannot_report():
    groups = load_suite("smoke", policy="student")[1]
    assert [group.policy for group in groups] == ["student"] * 4 + ["scripted"]
    assert "student cannot report" in groups[-1].run_config.notes[-1]


def test_crashed_vehicle_stops_relaying():
    scenario = write_scenario(
        link=CHAIN_LINK, ground_station=STATION, events=[{"at_s": 10, "vehicle": 2, "fault": "agent_crash"}]
    )
    result = hil.run(scenario, backend="fast")
    relay_times_s = [
        time_s for time_s, hops in read_topic(Path(result.folder, "flight.mcap"), "/hops") if 2 in hops["sender"]
    ]
    assert 0 < max(relay_times_s) <= 10.1


def test_proxy_and_fast_agree_token_for_token():
    """The policy's tokens depend on the time alone, since the two backends' flights differ a little."""
    Path("periodic.py").write_text(
        REPORTING_POLICY
        + """
class Periodic(Honest):
    def speak(self, observations):
        time_s = self.get_time_s(observations)
        return (round(5 * time_s) + self.vehicles) % 3 == 0, np.tile([1, 5, time_s], (len(observations), 1))
"""
    )
    link = CHAIN_LINK | {"delay_ms": 20, "backoff_ms": 40, "corrupt": 0.05, "relay": {"max_hops": 2, "slot_ms": 40}}
    scenario = write_scenario(link=link, ground_station=STATION, policy="periodic.py:Periodic", duration_s=10)

    def read_link(backend):
        result = hil.run(scenario, backend=backend)
        recording = Path(result.folder, "flight.mcap")
        start_s = next(time_s for time_s, message in read_topic(recording, "/phases") if message["phase"] == "task")
        rows = {}
        for topic in ("/link", "/hops"):
            rows[topic] = [
                (sender, receiver, round(sent_s - start_s, 6), round(due_s - start_s, 6), fate)
                for _, message in read_topic(recording, topic)
                for sender, receiver, sent_s, due_s, fate in zip(
                    *map(message.get, ("sender", "receiver", "sent_s", "due_s", "fate")), strict=True
                )
            ]
        stamps = [message["stamps"] for _, message in read_topic(recording, "/decisions")]
        return rows, stamps, result.link, result.measures["false_reports"]

    rows, stamps, link_result, false_report_count = read_link("fast")
    assert read_link("builtin") == (rows, stamps, link_result, false_report_count)
    assert any(row[:2] == (3, 1) and row[-1] == "delivered" for row in rows["/link"])
    assert link_result.delivered + link_result.dropped == 2 * link_result.sent
    assert false_report_count == 3


def test_agent_program_reports_over_relays():
    command = shlex.join([sys.executable, str(ROOT / "tests/external/plain_agent.py"), "--lockstep"])
    scenario = write_scenario(
        link=CHAIN_LINK | {"rate_bps": 1e6},
        ground_station=STATION,
        policy=None,
        agent=command,
        duration_s=10,
        rules={"people": 4, "decoys": 0},
    )
    result = hil.run(scenario, backend="builtin")
    assert result.verdict == "pass", result.notes
    assert result.measures["reported_share"] > 0
    assert result.measures["false_reports"] == 0
    hops = [
        row
        for _, message in read_topic(Path(result.folder, "flight.mcap"), "/hops")
        for row in zip(*map(message.get, ("origin", "sender", "receiver", "fate")), strict=True)
    ]
    assert (3, 2, 1, "delivered") in hops
    assert {sender for _, sender, receiver, fate in hops if receiver == 4 and fate == "delivered"} == {1}


def test_ridge_script_holds_a_relay_post_only_with_relays():
    def find_final_north_m(**overrides):
        simulator = create_simulator("ridge", **overrides)
        for _ in range(400):
            simulator.step()
        return simulator.truth[0, :, 0]

    assert np.array_equal(find_final_north_m() < 60, [False] * 5 + [True])
    assert (find_final_north_m(link="lora") > 60).all()
