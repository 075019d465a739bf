"""AgentLogMerger on hand-built agent logs, written with the literal keys of format version 1.

The flight is in shadow mode, so its 10 ticks are all task ticks. Vehicle 1 hovers at (10, 10, 15). Vehicle 2 is 4 m
higher, and flies west at 1 m a tick from east 22 to east 13.
"""

import contextlib
import json
from pathlib import Path

import pytest

from hil.backends.realtime.agent_log import LogFooter, TickRecord
from hil.backends.realtime.ground.merge import AgentLogMerger
from hil.config.run_config import load_run_config
from hil.link.channel.records import DELIVERY_STATUS_NAMES
from hil.recording.reader import read_topic
from hil.recording.recorder import Recorder

RUN_ID = "0123456789ab"
TICK_COUNT = 10
RECORDING = Path("flight.mcap")


def build_log(vehicle):
    """Return the lines of one vehicle's log: a header, a record for each tick, and a footer."""
    states = [[10, 22 - tick, 19, 0, -10, 0] if vehicle else [10, 10, 15, 0, 0, 0] for tick in range(TICK_COUNT)]
    header = {
        "line": "head",
        "format_version": 1,
        "run_id": RUN_ID,
        "vehicle": vehicle,
        "firmware": "PX4 1.18.0",
        "shadow": True,
        "state": states[0],
    }
    records = [
        {
            "line": "row",
            "tick": tick,
            "phase": "task",
            "stamp_s": 100 * vehicle + 0.1 * tick,
            "state": state,
            "setpoint": [vehicle, tick, 0],
            "guard": 0,
            "lost_control": False,
            "retired": False,
            "why_released": "",
            "sent": [],
            "heard": [],
            "decision": None,
        }
        for tick, state in enumerate(states)
    ]
    footer = {"line": "foot", "problem": "", "notes": [], "counts": {}, "lateness_p99_ms": 1.0}
    return [header, *records, footer]


def get_record(log, tick):
    return log[1 + tick]


def write_logs(*logs):
    directory = Path("agents", RUN_ID)
    directory.mkdir(parents=True, exist_ok=True)
    for vehicle_id, log in enumerate(logs, 1):
        (directory / f"vehicle-{vehicle_id}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in log))


@contextlib.contextmanager
def open_merger():
    run_config = load_run_config("rescue", {"vehicles": 2, "duration_s": 1, "policy": "scripted"})
    with contextlib.closing(Recorder(RECORDING, DELIVERY_STATUS_NAMES, run_config.scenario)) as recorder:
        yield AgentLogMerger(run_config, Path("agents"), RUN_ID, True, recorder, None)


def merge_logs(*logs):
    write_logs(*logs)
    with open_merger() as merger:
        merger.finish_merge()
    return merger


def read_messages(topic):
    return [message for _, message in read_topic(RECORDING, topic)]


@pytest.fixture
def logs():
    return build_log(0), build_log(1)


def test_states_and_setpoints_are_aligned_by_tick(logs):
    get_record(logs[1], 4)["guard"] = 2
    merger = merge_logs(*logs)
    outcome = merger.build_outcome()
    assert (merger.errors, outcome.unobserved) == ([], [])
    assert outcome.sim_seconds == pytest.approx(1.0)
    assert outcome.measures["min_separation_m"] == pytest.approx(5)  # 3 m east and 4 m up, at the last tick.
    assert outcome.measures["collisions"] == 0
    assert len(read_messages("/truth")) == TICK_COUNT
    assert read_messages("/truth")[4] == {
        "position_m": [[10, 10, 15], [10, 18, 19]],
        "velocity_mps": [[0, 0, 0], [0, -10, 0]],
    }
    assert read_messages("/setpoints")[4] == {"velocity_mps": [[0, 4, 0], [1, 4, 0]], "guard": [0, 2]}


def test_token_is_delivered_only_if_the_receiver_logged_the_same_bytes(logs):
    first, second = logs
    get_record(first, 1)["sent"] = [["aa01", 6]]
    get_record(second, 1)["heard"] = [{"data": "aa01", "at_s": 0.13, "blocked": False}]
    get_record(first, 3)["sent"] = [["aa03", 6]]
    get_record(second, 4)["heard"] = [{"data": "aa03", "at_s": 0.36, "blocked": True}]
    get_record(second, 5)["sent"] = [["bb0500", 7]]
    get_record(first, 5)["heard"] = [{"data": "bb0501", "at_s": 0.52, "blocked": False}]
    outcome = merge_logs(*logs).build_outcome()
    names = "tokens_sent", "tokens_delivered", "tokens_dropped", "bytes_on_air"
    assert [outcome.measures[name] for name in names] == [3, 1, 2, 19]
    assert outcome.drops == {"blocked": 1, "lost": 1}
    fields = "sender", "receiver", "task_tick", "sent_s", "due_s", "fate"
    assert [[message[name][0] for name in fields] for message in read_messages("/link")] == [
        [1, 2, 1, 0.1, 0.13, "delivered"],
        [1, 2, 3, 0.3, 0.36, "blocked"],
        [2, 1, 5, 0.5, 0.5, "lost"],
    ]


def test_footer_counts_are_summed_and_the_worst_lateness_is_kept(logs):
    logs[0][-1] |= {"counts": {"guard_interventions": 2, "rejected": 1}, "lateness_p99_ms": 7.5}
    logs[1][-1] |= {"counts": {"guard_interventions": 3, "rejected": 4, "damaged_frames": 6}, "notes": ["no ULog"]}
    outcome = merge_logs(*logs).build_outcome()
    names = "guard_interventions", "damaged_frames", "non_finite_actions", "lateness_p99_ms"
    assert [outcome.measures[name] for name in names] == [5, 6, 0, 7.5]
    assert outcome.rejected == 5
    assert outcome.firmware == "PX4 1.18.0"
    assert "vehicle 2: no ULog" in outcome.notes


def test_clock_skew_is_the_drift_between_autopilots_without_their_offset(logs):
    for tick in range(TICK_COUNT):
        get_record(logs[1], tick)["stamp_s"] = 100 + 0.11 * tick
    assert merge_logs(*logs).build_outcome().clock_skew_s == pytest.approx(9 * 0.01)


def test_dropouts_are_counted_once_at_their_first_tick(logs):
    for tick in range(6, TICK_COUNT):
        get_record(logs[0], tick - 1)["retired"] = True
        get_record(logs[1], tick)["lost_control"] = True
    get_record(logs[1], 6)["why_released"] = "no answer"
    outcome = merge_logs(*logs).build_outcome()
    assert outcome.measures["failsafes"] == 1
    assert "vehicle 2: the agent released control at 0.6 s: no answer" in outcome.notes
    assert [(event["kind"], event["vehicle"]) for event in read_messages("/events")] == [
        ("retired", 1),
        ("failsafe", 2),
    ]


def test_truncated_log_and_footer_error_are_reported(logs):
    logs[0][-1]["problem"] = "its policy raised"
    merger = merge_logs(logs[0], logs[1][:7])
    assert merger.errors == [
        "vehicle 1: its policy raised",
        "vehicle 2: its recording stops before the flight's end. See `hil merge` and `hil restore`",
    ]
    # Its last state is at tick 5, east 17. It is held there, with no velocity.
    last_truth = read_messages("/truth")[-1]
    assert (last_truth["position_m"][1], last_truth["velocity_mps"][1]) == ([10, 17, 19], [0, 0, 0])
    assert merger.build_outcome().measures["min_separation_m"] == pytest.approx((7**2 + 4**2) ** 0.5)


def test_growing_logs_are_merged_up_to_the_shortest(logs):
    with open_merger() as merger:
        write_logs(logs[0][:9], logs[1][:4])
        merger.merge_available_ticks()
        assert merger.status.sim_seconds == pytest.approx(0.3)
        write_logs(*logs)
        merger.finish_merge()
    assert [message["position_m"][1][1] for message in read_messages("/truth")] == list(range(22, 12, -1))


def test_lines_are_written_with_the_version_1_keys(logs):
    record = get_record(logs[0], 0)
    footer = logs[0][-1]
    assert json.loads(TickRecord.model_validate(record).model_dump_json()) == record | {"armed": None}
    assert json.loads(LogFooter.model_validate(footer).model_dump_json()) == footer
