"""Files stored by the first release still open, and its examples still run.

Nothing under data/released-v1 may be edited, renamed or formatted.
"""

import csv
import json
import os
import runpy
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, run_hil

import hil
from hil.recording.reader import read_topic

RELEASED = ROOT / "tests/data/released-v1"
EXAMPLES = RELEASED / "examples"


def copy_released_directory(name):
    return Path(shutil.copytree(RELEASED / name, name))


def read_json(path):
    return json.loads(path.read_text())


def read_csv_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_stored_run_gives_a_report():
    page = hil.write_report(copy_released_directory("run")).read_text()
    assert "stored-run" in page
    assert "link blackout" in page


def test_stored_run_exports_every_tick_and_delivery():
    files = {path.name: path for path in hil.export(RELEASED / "run", "exported")}
    assert len(read_csv_rows(files["tracks.csv"])) == 4 * 1390
    assert len(read_csv_rows(files["decisions.csv"])) == 4 * 60
    statuses = [row["fate"] for row in read_csv_rows(files["tokens.csv"])]
    assert (statuses.count("delivered"), statuses.count("lost"), len(statuses)) == (57, 18, 75)
    assert float(read_csv_rows(files["summary.csv"])[0]["score"]) == 0.166667


def test_stored_run_replays_with_its_own_bundle():
    stored_hashes = read_json(RELEASED / "run/result.json")["sha256"]
    bundle = RELEASED / "bundle-board"
    assert read_json(bundle / "manifest.json")["sha256"].items() <= stored_hashes.items()
    comparison = hil.replay(RELEASED / "run", bundle)
    assert comparison["decisions"] == 4 * 60
    assert comparison["max_action_difference"] < 1e-5
    assert (comparison["tokens_masked"], comparison["tokens_misstamped"]) == (0, 0)


def test_stored_run_replays_with_the_policy_that_it_names():
    assert hil.replay(RELEASED / "run")["verdict"] == "pass"


def test_stored_recording_is_read_to_its_end():
    messages = list(read_topic(RELEASED / "run/flight.mcap", "/truth"))
    last_time_s, last_message = messages[-1]
    assert len(messages) == 1390
    assert last_time_s == pytest.approx(138.9)
    assert np.shape(last_message["position_m"]) == (4, 3)


@pytest.mark.parametrize("name", ["s.yaml", "run/scenario.yaml", "sweep/row-001.yaml", "sweep/row-002.yaml"])
def test_stored_scenario_is_valid(name):
    assert hil.check(RELEASED / name)["task"] == "rescue"


def test_stored_suite_gives_a_report_for_each_run():
    directory = copy_released_directory("suite")
    assert "seed-1/report.html" in hil.write_report(directory).read_text()
    assert len(list(directory.glob("*/seed-*/report.html"))) == 2


def test_stored_suite_is_read_as_a_baseline():
    """Its scenario matches and both seeds pair, but a comparison needs five."""
    with pytest.raises(hil.InputError, match="short/student/lossy20 has 2 seeds in common"):
        hil.suite(RELEASED / "suite.yaml", backend="fast", baseline=RELEASED / "suite", jobs=1)


def test_stored_sweep_gives_a_report_and_a_summary():
    directory = copy_released_directory("sweep")
    assert "row-002.yaml" in hil.write_report(directory).read_text()
    (summary_path,) = hil.export(directory)
    assert [float(row["score"]) for row in read_csv_rows(summary_path)] == [0.85, 0.866667]


@pytest.mark.parametrize(("bundle", "scenario"), [("bundle-board", "rescue"), ("bundle-plain", "formation")])
def test_stored_bundle_flies(bundle, scenario):
    result = hil.run(scenario, backend="fast", policy=RELEASED / bundle)
    assert result.verdict == "pass"
    assert result.link.delivered > 0


def test_stored_training_resumes_from_its_checkpoint():
    pytest.importorskip("torch")
    directory = copy_released_directory("training")
    teacher = hil.train(RELEASED / "recipe.yaml", directory)
    assert hil.check(teacher)["task"] == "rescue"
    for name in ("training/teacher/checkpoint.npz", "training/teacher/figures.jsonl", "silent/act.onnx"):
        assert (directory / name).read_bytes() == (RELEASED / "training" / name).read_bytes()


def test_python_calls_example_runs(capsys):
    runpy.run_path(str(EXAMPLES / "python_calls.py"))
    output = capsys.readouterr().out
    assert "run: pass" in output
    assert "suite: pass" in output
    assert "airtime: 51.456 ms" in output


def test_suite_example_is_valid():
    assert hil.check(EXAMPLES / "gate.yaml")["cases"] == 80


def test_task_example_runs_from_its_entry_points():
    example = EXAMPLES / "own_task"
    groups = tomllib.loads((example / "pyproject.toml").read_text())["project"]["entry-points"]
    distribution = Path("site/beacon-1.dist-info").resolve()
    distribution.mkdir(parents=True)
    (distribution / "METADATA").write_text("Name: beacon\nVersion: 1\n")
    lines = (f"[{group}]\n{name} = {target}\n" for group, entries in groups.items() for name, target in entries.items())
    (distribution / "entry_points.txt").write_text("".join(lines))
    Path("beacon.yaml").write_text("{task: beacon, duration_s: 20, area: {north_m: 80, east_m: 80}}")
    python_path = os.pathsep.join((str(distribution.parent), str(example), *sys.path))

    arguments = "sweep", "beacon.yaml", "--link", "ideal,blackout", "--seeds", 9, "--jobs", 1, "--json"
    rows = run_hil(*arguments, PYTHONPATH=python_path).json["rows"]
    assert [row["score"] for row in rows] == [1, 0.25]


def test_policy_class_example_flies():
    pytest.importorskip("torch")
    result = hil.run("rescue", backend="fast", policy=f"{EXAMPLES}/own_policy/recurrent.py:CallHome")
    assert result.score > 0
    assert result.link.delivered > 0


def test_bundle_export_example_flies():
    pytest.importorskip("torch")
    runpy.run_path(str(EXAMPLES / "own_policy/export.py"))
    result = hil.run("rescue", backend="fast", policy="my-bundle")
    assert result.score > 0
    assert result.link.delivered > 0


def test_environment_example_trains_and_acts():
    pytest.importorskip("torch")
    recipe = EXAMPLES / "own_environment/recipe.yaml"
    evaluation = read_json(hil.train(recipe, "signals") / "evaluation.json")
    assert evaluation["trained"]["return"] > evaluation["random"]["return"] + 1

    environment = runpy.run_path(str(EXAMPLES / "own_environment/signals.py"))["Signals"]()
    observations, _ = environment.reset(seed=0)
    team = hil.Team(recipe, "signals")
    team.reset()
    assert set(team.act(observations)) == {"scout", "runner"}
