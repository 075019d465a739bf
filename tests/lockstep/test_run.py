"""Whole flights that end well, or fail for the swarm's own reasons."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import FLIGHT_BACKENDS, HIL, ROOT, run_hil, write_scenario

import hil
from hil.policy.manifest import hash_graphs, read_manifest
from hil.recording.reader import read_topic
from hil.recording.topics import TOPICS


def read_recorded(result, topic):
    return list(read_topic(Path(result["folder"]) / "flight.mcap", topic))


@pytest.mark.parametrize("backend", FLIGHT_BACKENDS)
def test_rescue_passes_and_records_every_topic(backend):
    completed = run_hil("run", "rescue", "--backend", backend, "--json", HIL_BROKER="")
    result = completed.json
    assert (completed.returncode, result["verdict"], result["backend"]) == (0, "pass", backend)
    assert ("PX4" in result["firmware"]) == (backend == "sitl")
    assert (result["vehicles"], result["policy"], result["link"]["name"]) == (4, "student", "lossy20")
    assert result["sim_seconds"] > 180
    assert result["clock_skew_s"] < 0.1
    link = result["link"]
    assert link["delivered"] + link["dropped"] == 3 * link["sent"] > 0
    assert link["bytes_on_air"] == 5 * link["sent"]
    assert json.loads((Path(result["folder"]) / "result.json").read_text()) == result

    assert all(read_recorded(result, topic) for topic in TOPICS if topic not in ("/events", "/hops", "/messages"))
    assert [message["phase"] for _, message in read_recorded(result, "/phases")] == [
        "take-off",
        "task",
        "return",
        "landing",
    ]
    truth, poses = (
        np.array([message["position_m"] for _, message in read_recorded(result, topic)])
        for topic in ("/truth", "/poses")
    )
    assert np.abs(truth - poses).max() < 1
    assert truth[-1] == pytest.approx(truth[0], abs=1)


def test_a_seed_gives_the_same_flight_idle_under_load_and_on_one_core():
    scenario = write_scenario(vehicles=4, policy="student", wind={"speed_mps": 3, "gust_mps": 1})
    arguments = ["run", str(scenario), "--backend", "builtin", "--json", "--seed"]

    def read_flight(result):
        return result["measures"], [read_recorded(result, topic) for topic in TOPICS]

    idle = read_flight(run_hil(*arguments, 3).json)
    load_processes = [subprocess.Popen([sys.executable, "-c", "for _ in range(10**10): pass"]) for _ in range(3)]
    try:
        loaded = read_flight(run_hil(*arguments, 3).json)
    finally:
        for process in load_processes:
            process.kill()
            process.wait()
    assert idle == loaded
    assert idle != read_flight(run_hil(*arguments, 4).json)
    if sys.platform == "linux":
        pinned = "import os; os.sched_setaffinity(0, {min(os.sched_getaffinity(0))}); import hil.__main__"
        assert idle == read_flight(json.loads(subprocess.check_output([sys.executable, "-c", pinned, *arguments, "3"])))


@pytest.mark.parametrize("backend", FLIGHT_BACKENDS)
def test_concurrent_runs_are_isolated(short, backend):
    runs = [
        subprocess.Popen([*HIL, "run", short, "--backend", backend, "--json"], stdout=subprocess.PIPE) for _ in range(2)
    ]
    first, second = (json.loads(run.communicate()[0]) for run in runs)
    assert first["verdict"] == second["verdict"] == "pass"
    assert first["folder"] != second["folder"]
    assert first["link"]["rejected"] == second["link"]["rejected"] == 0


@pytest.mark.parametrize(
    "link",
    [
        "lora",
        "sik",
        "lte",
        {"loss": 0.2, "jitter_ms": 300, "delay_ms": 900, "duplicate": 0.2, "reorder": 0.2, "corrupt": 0.2},
    ],
    ids=str,
)
def test_the_proxy_and_fast_deliver_the_same_tokens_at_the_same_ticks(link):
    scenario = write_scenario(
        link=link, policy="teacher", token_mac_bytes=4, events=[{"at_s": 5, "for_s": 3, "link": "blackout"}]
    )

    def read_deliveries(backend):
        result = hil.run(scenario, backend=backend, seed=2).model_dump()
        start = next(time for time, message in read_recorded(result, "/phases") if message["phase"] == "task")
        fields = ("sender", "receiver", "task_tick", "fate", "corrupted")
        outcomes = [
            (round(time - start, 3), [message[name] for name in fields])
            for time, message in read_recorded(result, "/link")
        ]
        return result["link"], outcomes, [message["stamps"] for _, message in read_recorded(result, "/decisions")]

    lockstep_deliveries = read_deliveries("builtin")
    assert lockstep_deliveries == read_deliveries("fast")
    assert lockstep_deliveries[0]["delivered"] > 10


def test_the_proxy_and_fast_drop_the_same_tokens_behind_a_ridge():
    scenario = write_scenario(
        task="recon",
        policy="teacher",
        duration_s=45,
        area={"north_m": 160, "east_m": 200},
        terrain={"ridge_height_m": 30, "ridge_north_m": 60, "ridge_width_m": 120, "roughness_m": 0},
        link={"frequency_mhz": 433, "tx_power_dbm": -20, "sensitivity_dbm": -94, "shadowing_db": 3, "rate_bps": 64000},
    )
    link_result = hil.run(scenario, backend="builtin", seed=2).link
    assert link_result == hil.run(scenario, backend="fast", seed=2).link
    assert min(link_result.delivered, link_result.dropped_by_cause["terrain"]) > 5


def test_a_missed_expectation_exits_1_and_the_resolved_scenario_flies_again():
    scenario = write_scenario(name="名前 [red].yaml", expect={"bytes_on_air": {"max": 0}})
    completed = run_hil("run", scenario, "--backend", "fast", "--seed", 7, "--out", "first")
    assert completed.returncode == 1
    assert "FAIL  名前 [red]" in completed.stdout
    first = json.loads(Path("first/result.json").read_text())
    again = hil.run("first/scenario.yaml", backend="fast")
    assert (again.measures, again.sha256) == (first["measures"], first["sha256"])


def test_run_directory_is_never_overwritten(short):
    hil.run(short, backend="fast", out="kept")
    before = Path("kept/result.json").read_bytes()
    with pytest.raises(hil.InputError, match="never overwritten"):
        hil.run(short, backend="fast", out="kept", seed=1)
    assert Path("kept/result.json").read_bytes() == before


def test_run_uses_the_mock_autopilot_and_amqtt_without_px4_or_mosquitto(short):
    completed = run_hil("run", short, "--json", PATH="/nonexistent", HIL_PX4="", HIL_BROKER="amqtt")
    assert (completed.json["verdict"], completed.json["backend"], completed.json["broker"]) == (
        "pass",
        "builtin",
        "amqtt",
    )
    assert "PX4 was not found" in completed.stderr


async def test_one_vehicle_flies_from_inside_an_event_loop_no_faster_than_asked():
    result = hil.run(write_scenario(vehicles=1, duration_s=2), backend="builtin", speed=20)
    assert (result.verdict, result.min_separation_m, result.link.delivered) == ("pass", None, 0)
    assert result.speed <= 20.1


def test_a_bundle_that_gives_nan_never_moves_an_autopilot():
    student = ROOT / "models/formation/student"
    broken = Path("broken")
    broken.mkdir()
    for name in ("speak.onnx", "act.onnx"):
        model = onnx.load(student / name)
        producer = next(node for node in model.graph.node if {"goal", "token"} & set(node.output))
        output = producer.output[0]
        producer.output[0] = "finite"
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32("nan"), "nan"))
        model.graph.node.append(onnx.helper.make_node("Add", ["finite", "nan"], [output]))
        onnx.save(model, broken / name)
    manifest = json.loads((student / "manifest.json").read_text()) | {
        "sha256": hash_graphs(broken, read_manifest(student))
    }
    (broken / "manifest.json").write_text(json.dumps(manifest))

    result = hil.run(write_scenario(task="formation", policy="broken"), backend="builtin").model_dump()
    setpoints = np.array([message["velocity_mps"] for _, message in read_recorded(result, "/setpoints")], float)
    assert np.abs(setpoints[..., :2]).max() < 0.1
    assert result["measures"]["guard_interventions"] == 3
    assert result["link"]["sent"] == 0
