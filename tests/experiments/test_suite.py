import json
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest
import yaml
from helpers import HIL, ROOT, run_hil, wait_until, write_scenario

import hil
from hil.config.run_config import load_run_config
from hil.config.suites import load_suite
from hil.experiments import baseline, resume
from hil.policy.scripted import list_scripts
from hil.scenario.events import Fault


def write_suite(name="gate.yaml", **fields):
    Path(name).write_text(yaml.safe_dump({"scenarios": ["rescue"], **fields}))
    return name


def read_junit_counts(path):
    attributes = ElementTree.parse(path).getroot().attrib
    return [int(attributes[name]) for name in ("tests", "failures", "errors", "skipped")]


def test_smoke_suite_runs_every_task():
    process = run_hil("suite", "smoke", "--backend", "builtin", "--junit", "reports/junit.xml", "--json")
    assert (process.returncode, process.json["verdict"]) == (0, "pass")
    assert {group["scenario"] for group in process.json["groups"]} == {*hil.built_in()["tasks"], "ridge"}
    assert read_junit_counts("reports/junit.xml") == [5, 0, 0, 0]


def test_full_suite_has_every_event_kind_and_passes_on_fast():
    kinds = {event.kind for group in load_suite("full")[1] for event in group.run_config.scenario.events}
    assert kinds == {"link", "partition", "wind", *Fault.__args__}
    summary = hil.suite("full", backend="fast")
    assert (summary["verdict"], summary["cases"] >= 24) == ("pass", True)


def test_unmet_expectation_exits_1_and_names_are_sanitized():
    name = '../<b>"x"</b> & \x07\x1b[2J\x9b [red]'
    write_suite(scenarios=[{"scenario": "rescue", "name": name, "set": {"expect.time_to_find_s.max": 0}}])
    process = run_hil("suite", "gate.yaml", "--backend", "fast", "--out", "out")
    assert process.returncode == 1
    assert "time_to_find_s = " in process.stdout
    assert not set("\x07\x1b\x9b") & set(process.stdout + process.stderr)
    assert ElementTree.parse("out/junit.xml").find(".//failure/..").get("classname") == re.sub("[\x07\x1b]", "?", name)
    assert {path.name for path in Path().iterdir()} == {"gate.yaml", "out"}


def test_min_pass_rate_allows_some_failed_seeds():
    scenarios = [{"scenario": "rescue", "set": {"expect.score.min": 0.8}}]
    strict, lenient = (
        hil.suite(write_suite(scenarios=scenarios, seeds=12, min_pass_rate=rate), backend="fast") for rate in (1, 0.4)
    )
    failed_count = round(12 * (1 - strict["groups"][0]["pass_rate"]))
    assert (strict["verdict"], lenient["verdict"], failed_count > 0) == ("fail", "pass", True)
    assert read_junit_counts(Path(strict["folder"]) / "junit.xml") == [12, failed_count, 0, 0]
    assert read_junit_counts(Path(lenient["folder"]) / "junit.xml") == [12, 0, 0, failed_count]


def test_run_that_times_out_is_invalid_and_other_runs_continue():
    slow = {"scenario": "formation", "name": "slow", "set": {"duration_s": 7200, "vehicles": 64, "endurance_s": 9000}}
    hil.run("rescue", backend="fast")  # Compiles outside the timeout.
    process = run_hil(
        "suite", write_suite(scenarios=[slow, "rescue"], timeout_s=10), "--backend", "fast", "--jobs", 1, "--json"
    )
    assert (process.returncode, [group["verdict"] for group in process.json["groups"]]) == (3, ["invalid", "pass"])
    assert process.json["groups"][0]["runs"][0]["error"].startswith("TimedOut")


def test_resume_after_a_kill_loses_no_finished_run():
    def read_finished_results():
        results = {path: path.read_text() for path in Path("out").glob("*/seed-*/result.json")}
        return {path: text for path, text in results.items() if json.loads(text)["verdict"] != "invalid"}

    arguments = ["suite", write_suite(seeds=24, min_pass_rate=0.8), "--backend", "fast", "--out", "out", "--json"]
    process = subprocess.Popen([*HIL, *arguments], stderr=subprocess.DEVNULL)
    wait_until(lambda: len(read_finished_results()) >= 3)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGKILL)
    process.wait()
    wait_until(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))
    before = read_finished_results()

    assert run_hil(*arguments).returncode == 2
    assert run_hil(*arguments, "--resume", "--policy", "teacher").returncode == 2
    resumed = run_hil(*arguments, "--resume").json
    assert 3 <= resumed["resumed"] == len(before) < 24
    assert before.items() <= read_finished_results().items()
    assert resumed["groups"][0]["score"] == hil.suite("gate.yaml", backend="fast")["groups"][0]["score"]


def test_baseline_fails_worse_policy_and_passes_equal_one():
    suite_path = write_suite(seeds=16, min_pass_rate=0)
    hil.suite(suite_path, backend="fast", out="before")
    equal, worse = (
        hil.suite(suite_path, backend="fast", policy=policy, baseline="before")
        for policy in ("scripted", "scripted-silent")
    )
    assert (equal["verdict"], worse["verdict"]) == ("pass", "fail")
    assert read_junit_counts(Path(worse["folder"]) / "junit.xml")[1] == 1
    with pytest.raises(hil.InputError, match="shares no scenario"):
        hil.suite(write_suite(scenarios=["recon"]), backend="fast", baseline="before")


@pytest.mark.parametrize("seeds", [2, 5, 20])
def test_baseline_false_positive_rate_is_bounded(seeds):
    rng = np.random.default_rng(0)
    false_positive_count = 0
    for _ in range(400):
        before, after = rng.binomial(6, 0.85, (2, 6, seeds)) / 6
        rows = [
            {
                "scenario": str(group),
                "policy": "",
                "link": "",
                "runs": [{"seed": seed, "score": score, "verdict": "pass"} for seed, score in enumerate(scores)],
            }
            for group, scores in enumerate(after)
        ]
        false_positive_count += any(
            comparison["dropped"]
            for comparison in baseline.compare_with_baseline(rows, [dict(enumerate(scores)) for scores in before])
        )
    assert false_positive_count / 400 <= 0.06


def test_bound_on_a_mean_decides_the_verdict_in_every_output(short):
    expect_mean = {"tokens_delivered": {"min": 1}, "collisions": {"max": 0}}
    variant = {"scenario": str(short), "set": {"expect.score.min": 0, "policy": "teacher"}}
    write_suite(scenarios=[variant], links=["ideal", "blackout"], seeds=2, expect_mean=expect_mean)
    process = run_hil("suite", "gate.yaml", "--backend", "fast", "--out", "out")
    groups = json.loads(Path("out/suite.json").read_text())["groups"]
    assert (process.returncode, [(group["verdict"], group["pass_rate"]) for group in groups]) == (
        1,
        [("pass", 1), ("fail", 1)],
    )
    assert "tokens_delivered = 0 (min 1) MISSED" in process.stdout
    assert read_junit_counts("out/junit.xml") == [8, 1, 0, 0]
    assert "tokens_delivered = 0 (min 1)" in hil.write_report("out").read_text()
    with pytest.raises(hil.InputError, match=r"expect_mean.scor: is not a measure of rescue. Did you mean score"):
        hil.check(write_suite(expect_mean={"scor": {"min": 1}}))


def test_measure_missing_from_one_run_has_no_mean():
    scenario = write_scenario(duration_s=15, area={"north_m": 200, "east_m": 200}, rules={"people": 2})
    suite_path = write_suite(
        scenarios=[str(scenario)], seeds=12, min_pass_rate=0, expect_mean={"time_to_find_s": {"max": 99}}
    )
    (group,) = hil.suite(suite_path, backend="fast", jobs=1)["groups"]
    assert group["means"]["time_to_find_s"] < 99
    assert group["missed_means"] == ["mean time_to_find_s = none (max 99)"]


@pytest.mark.parametrize(("link", "expected"), [("lossy20", "pass"), ("blackout", "fail")])
def test_example_gate_fails_on_blackout_link(link, expected):
    fields = yaml.safe_load((ROOT / "examples/gate.yaml").read_text())
    assert hil.suite(write_suite(**fields | {"links": [link]}), backend="fast")["verdict"] == expected


WEIGHTED_POLICY = """
import numpy as np
import hil

class Weighted(hil.Script):
    terms = hil.Terms(hil.TokenFormat((8,)))

    def speak(self, observations):
        return np.full(len(observations), np.loadtxt("weights.txt") > 0), np.zeros((len(observations), 1), np.float32)

    def act(self, observations, inbox):
        return np.zeros((len(observations), 2), np.float32)
"""


def test_resume_reruns_python_policy_whose_weights_may_have_changed(short):
    Path("policy.py").write_text(WEIGHTED_POLICY)
    suite_path = write_suite(scenarios=[str(short)])
    summaries = []
    for weight in ("0", "1"):
        Path("weights.txt").write_text(weight)
        summaries.append(hil.suite(suite_path, backend="fast", policy="policy.py:Weighted", out="out", resume=True))
    assert [summary["groups"][0]["means"]["tokens_sent"] > 0 for summary in summaries] == [False, True]
    assert summaries[1]["resumed"] == 0
    assert "no run was reused" in summaries[1]["notes"][0]
    assert len(list(Path("out").glob("*/seed-0.superseded-*/result.json"))) == 1


def test_resume_reuses_a_run_only_under_the_same_installation(short, monkeypatch):
    options = {"backend": "fast", "out": "out", "resume": True}
    suite_path = write_suite(scenarios=[str(short)])
    assert [hil.suite(suite_path, **options)["resumed"] for _ in range(2)] == [0, 1]
    monkeypatch.setattr(resume, "_hash_installation", lambda: "another version")
    assert hil.suite(suite_path, **options)["resumed"] == 0


def test_code_digest_covers_a_manifest_and_is_absent_for_plugins(monkeypatch):
    bundle = shutil.copytree(ROOT / "models/rescue/student", Path("bundle"))
    run_config = load_run_config("rescue", {"policy": bundle})
    before = resume.compute_code_digest(run_config, "fast")
    (bundle / "manifest.json").write_text((bundle / "manifest.json").read_text() + " ")
    assert resume.compute_code_digest(run_config, "fast") not in (None, before)

    scripts = list_scripts("rescue")
    monkeypatch.setitem(scripts, "plugin", type("Plugin", (scripts["scripted-silent"],), {"__module__": "plugin"}))
    assert resume.compute_code_digest(load_run_config("rescue", {"policy": "plugin"}), "fast") is None
    monkeypatch.setattr(resume, "BUILT_IN_TASKS", {})
    assert resume.compute_code_digest(run_config, "fast") is None


def test_version_1_suite_opens_pairs_and_resumes():
    shutil.copytree(ROOT / "tests/data/released-v1/suite", "old")
    variant = {"scenario": "recon", "name": "short", "set": {"duration_s": 20, "expect": {"score": {"min": 0}}}}
    shutil.copytree("old", "report")
    assert "2 of 2" in hil.write_report("report").read_text()
    # The content is checked first, so this error shows that it is equal.
    with pytest.raises(hil.InputError, match="2 seeds in common"):
        hil.suite(write_suite(scenarios=[variant], seeds=2), backend="fast", baseline="old")
    with pytest.raises(hil.InputError, match="in duration_s,"):
        hil.suite(write_suite(scenarios=[variant | {"set": {"duration_s": 21}}]), backend="fast", baseline="old")
    with pytest.raises(hil.InputError, match="started with other cases"):
        hil.suite(write_suite(), backend="fast", out="old", resume=True)
    summary = hil.suite(write_suite(scenarios=[variant], seeds=2), backend="fast", out="old", resume=True, jobs=1)
    assert (summary["verdict"], summary["resumed"]) == ("pass", 0)
    assert len(list(Path("old").glob("**/*.superseded-*"))) == 3


def test_baseline_with_other_content_or_too_few_pairs_is_refused_before_any_run(short):
    def run_suite(overrides, seeds=5, **options):
        suite_path = write_suite(scenarios=[{"scenario": str(short), "set": overrides}], seeds=seeds, min_pass_rate=0)
        return hil.suite(suite_path, backend="fast", jobs=1, **options)

    run_suite({}, out="full")
    Path("before").mkdir()
    shutil.copy("full/suite.json", "before")
    for overrides, seeds, expected in [
        ({}, 4, "4 seeds in common .* 5 seeds or more"),
        ({}, [3, 4, 5, 6, 7], "2 seeds in common"),
        ({"rules.people": 2}, 5, "in rules,"),
        ({"link.loss": 0.5, "vehicles": 4}, 5, "in link, vehicles,"),
    ]:
        with pytest.raises(hil.InputError, match=expected):
            run_suite(overrides, seeds, baseline="before")
    assert not Path("runs").exists()
    summary = run_suite({"expect.score.min": 0, "description": "new", "link.description": "new"}, baseline="before")
    assert (summary["baseline"][0]["pairs"], summary["baseline"][0]["score_change"]) == (5, 0)


def test_full_disk_stops_the_suite_and_resume_finishes_it(short):
    Path("disk").mkdir()
    unshare = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=250k none disk"
    if not shutil.which("unshare") or subprocess.run([*unshare, mount]).returncode:
        pytest.skip("a private tmpfs cannot be mounted here")
    suite_path = write_suite(scenarios=[str(short)], seeds=12, min_pass_rate=0)
    suite = f"{shlex.join(HIL)} suite {suite_path} --backend fast --jobs 1 --out disk/out --json"
    script = f"{mount}; {suite} > full.json; echo $?; cp -r disk/out saved; {suite} --out saved --resume > resumed.json"
    assert subprocess.run([*unshare, script], capture_output=True, text=True, check=True).stdout == "3\n"
    assert re.match("DiskFull: .* --resume --out disk/out$", json.loads(Path("full.json").read_text())["error"])
    assert 0 < json.loads(Path("resumed.json").read_text())["resumed"] < 12


@pytest.mark.parametrize("arguments", [("run", "--backend", "fast"), ("check",), ("check", "--area", "\x1b[2J")])
def test_control_characters_in_user_text_do_not_reach_the_terminal(arguments):
    process = run_hil(*arguments, write_scenario(link={"name": "a\x1b]0;title\x9c\x1b[2J"}).resolve())
    assert "[2J" in process.stdout + process.stderr
    assert not set("\x1b\x9c") & set(process.stdout + process.stderr)


def test_invalid_suite_is_refused_before_anything_starts():
    write_suite(scenarios=["rescue", {"scenario": "recon", "set": {"vehicels": 3}}])
    process = run_hil("suite", "gate.yaml")
    assert process.returncode == 2
    assert "gate.yaml: scenarios[2].set.vehicels" in process.stderr
    assert not Path("runs").exists()
    assert hil.check(ROOT / "examples/gate.yaml")["cases"] == 80
