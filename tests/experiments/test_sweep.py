import csv
import hashlib
import itertools
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import ROOT, create_simulator, is_slow, run_hil, write_scenario
from scipy import stats

import hil
from hil.config.overrides import Overrides
from hil.config.run_config import load_run_config
from hil.experiments.statistics import compute_mean_and_interval
from hil.recording.reader import read_topic


def read_episodes(summary):
    with (Path(summary["folder"]) / "episodes.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_intervals_and_paired_differences_match_scipy():
    summary = run_hil(
        "sweep",
        "rescue",
        "--policy",
        "scripted,scripted-silent",
        "--link",
        "ideal,lora",
        "--seeds",
        40,
        "--seed",
        7,
        "--json",
    ).json
    rows = summary["rows"]
    assert [(row["policy"], row["link"], row["episodes"]) for row in rows[1:3]] == [
        ("scripted", "lora", 40),
        ("scripted-silent", "ideal", 40),
    ]

    scores = np.array([float(episode["score"]) for episode in read_episodes(summary)]).reshape(4, 40)
    direct = create_simulator(seeds=range(7, 47), policy="scripted", link="lora").run_episodes()
    assert scores[1] == pytest.approx(direct["score"], abs=1e-6)
    assert rows[1]["bytes_on_air"] == pytest.approx(direct["bytes_on_air"].mean())
    assert rows[1]["score_ci95"] == pytest.approx(list(stats.ttest_1samp(scores[1], 0).confidence_interval()), abs=1e-5)
    last = summary["differences"][-1]
    assert (last["row"], last["against"]) == (3, 1)
    assert last["score_ci95"] == pytest.approx(
        list(stats.ttest_rel(scores[3], scores[1]).confidence_interval()), abs=1e-5
    )


def test_equal_scores_give_interval_of_nonzero_width():
    assert compute_mean_and_interval([1.0] * 10, 0, 1)[1] == pytest.approx([0.6915, 1], abs=1e-4)
    assert compute_mean_and_interval([0.5], 0, 1)[1] == pytest.approx([0.0125, 0.9875])


def test_any_key_can_vary_and_csv_formulas_are_escaped(short):
    options = ["--set", "link.loss=0,1", "--set", "name='=SUM(A1)'", "--set", "rules.people=2"]
    summary = run_hil("sweep", short, *options, "--seeds", 5, "--json").json
    assert [row["means"]["tokens_delivered"] > 0 for row in summary["rows"]] == [True, False]
    assert {episode["name"] for episode in read_episodes(summary)} == {"'=SUM(A1)"}
    assert "--set vehicles" in run_hil("sweep", short, "--set", "vehicles=2,99").stderr


def test_table_summary_and_page_count_every_missed_expectation():
    events = [{"at_s": 1, "fault": "gps_drift", "vehicle": 2, "drift_mps": 5}]
    scenario = write_scenario(events=events, expect={"score": {"min": 0.1}, "bytes_on_air": {"min": 1e6}})
    process = run_hil("sweep", scenario, "--seeds", 12, "--out", "out")
    summary = json.loads(Path("out/sweep.json").read_text())
    (row,) = summary["rows"]
    breach_count = sum(float(episode["fence_breaches"]) > 0 for episode in read_episodes(summary))
    assert breach_count > 0
    assert (row["pass_rate"], row["missed"]["bytes_on_air"], row["missed"]["fence_breaches"]) == (0, 12, breach_count)
    page = hil.write_report("out").read_text()
    assert "0/12 (0%)" in process.stdout
    for name, count in row["missed"].items():
        assert f"{name} {count}" in process.stdout
        assert f"{name} {count}" in page


@pytest.mark.parametrize("backend", ["fast", "builtin"])
def test_episode_with_no_token_during_outage_passes(backend):
    events = [{"at_s": 5, "for_s": 2, "link": "blackout"}]
    scenario = write_scenario(events=events, expect={"score": {"min": 0}})
    summary = hil.sweep(scenario, policies="scripted-silent", links="sik", messages="intact", seeds=1, backend=backend)
    (row,) = summary["rows"]
    assert (row["policy"], row["link"], row["passed"]) == ("scripted-silent", "sik", 1)
    assert summary["notes"] == ["Row 1: in 1 episodes an event was applied, but no token met it"]


def test_single_value_is_an_axis_of_one_row(short):
    summary = hil.sweep(short, vary={"name": "abc", "vehicles": 2, "wind": {"speed_mps": 1}}, seeds=1)
    assert [row["set"] for row in summary["rows"]] == [{"name": "abc", "vehicles": 2, "wind": {"speed_mps": 1}}]


OVERRIDES = {
    "vehicles": 2,
    "wind": {"gust_mps": 1},
    "wind.speed_mps": 2,
    "link": "sik",
    "link.loss": 0.3,
    "link.delay_ms": 7,
    "area.north_m": 90,
    "origin.altitude_m": 10,
    "rules.people": 2,
    "expect.score.min": 0.2,
    "events.0.at_s": 3,
    "events.0.link": "lora",
    "events.0.link.loss": 0.7,
    "events.1": {"at_s": 2, "wind": {"speed_mps": 7}},
    "events.1.wind.gust_mps": 3,
}


def test_every_pair_of_overrides_combines_in_either_order():
    Path("nested").mkdir()
    Path("nested/slow.yaml").write_text("delay_ms: 900")
    events = [{"at_s": 5, "link": "slow.yaml"}, {"at_s": 6, "wind": {"speed_mps": 9}}]
    scenario = write_scenario("nested/scenario.yaml", events=events, link={"loss": 0.1})
    for pair in itertools.permutations(OVERRIDES, 2):
        resolved = load_run_config(scenario, Overrides({key: OVERRIDES[key] for key in pair})).dump_scenario()
        for key in pair:
            actual = resolved
            expected = OVERRIDES[key]
            for step in key.split("."):
                actual = actual[int(step) if step.isdigit() else step]
            if isinstance(expected, str):
                assert actual["name"] == expected, pair
            elif "wind" in key and isinstance(expected, dict):
                assert actual["gust_mps"] == 1, pair
            elif isinstance(expected, dict):
                assert (actual["at_s"], actual["wind"]["speed_mps"]) == (2, 7), pair
            else:
                assert actual == expected, pair


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("events.1.at_s", "`vary=` events.1.at_s: list index 1 is out of range. Use an index from 0 to 0"),
        ("events.-1.at_s", "list index -1 is out of range"),
        ("sites_m.0.0", "The list is empty"),
        ("vehicles.count", "cannot set count inside 3"),
    ],
)
def test_invalid_dotted_key_is_refused(key, expected):
    with pytest.raises(hil.InputError, match=expected):
        hil.sweep(write_scenario(events=[{"at_s": 5, "link": "blackout"}]), vary={key: [1]})


def test_version_1_sweep_opens():
    shutil.copytree(ROOT / "tests/data/released-v1/sweep", "sweep")
    assert "20 of 20" in hil.write_report("sweep").read_text()


def test_sweep_on_builtin_agrees_with_fast(short):
    builtin_row, fast_row = (hil.sweep(short, backend=backend, seeds=2)["rows"][0] for backend in ("builtin", "fast"))
    assert builtin_row["episodes"] == 2
    assert builtin_row["score"] == pytest.approx(fast_row["score"], abs=0.2)


@pytest.fixture
def run_on_cluster():
    """Ray listens on every interface, so its cluster gets a network of its own with only loopback in it."""
    pytest.importorskip("ray")
    isolated = ["unshare", "--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not shutil.which("unshare") or not shutil.which("ip") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("a private network namespace cannot be made here")

    def run_commands(*commands):
        with tempfile.TemporaryDirectory() as directory:  # Short, for Ray's socket paths.
            start = "ray start --head --node-ip-address 127.0.0.1 --port 6399"
            start += f" --include-dashboard false --disable-usage-stats --temp-dir {directory}"
            script = " && ".join(
                ["ip link set lo up", start, *(f"python -m hil {command} --ray 127.0.0.1:6399" for command in commands)]
            )
            path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
            subprocess.run(
                [*isolated, "sh", "-c", script],
                check=True,
                timeout=280,
                env={**os.environ, "PATH": path, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()},
            )

    return run_commands


def hash_messages(recording):
    """MCAP chunk boundaries depend on the wall clock, so the files' bytes may differ."""
    messages = [list(read_topic(recording, topic)) for topic in ("/truth", "/setpoints", "/decisions", "/link")]
    assert all(messages)
    return hashlib.sha256(repr(messages).encode()).hexdigest()


@is_slow
def test_ray_and_any_number_of_processes_give_the_same_results(run_on_cluster, short):
    Path("gate.yaml").write_text(yaml.safe_dump({"scenarios": [str(short)], "seeds": 2}))
    sweep = f"sweep {short} --link lossy20,lora --seeds 400"
    suite = "suite gate.yaml --backend builtin"
    run_on_cluster(f"{sweep} --out ray-sweep", f"{suite} --out ray-suite")
    for jobs in (1, 3):
        run_hil(*sweep.split(), "--jobs", jobs, "--out", f"sweep-{jobs}")
        assert Path(f"sweep-{jobs}/episodes.csv").read_bytes() == Path("ray-sweep/episodes.csv").read_bytes()
    run_hil(*suite.split(), "--out", "suite")
    local, remote = (
        [hash_messages(path) for path in sorted(Path(name).glob("*/*/flight.mcap"))] for name in ("suite", "ray-suite")
    )
    assert len(local) == 2
    assert local == remote
