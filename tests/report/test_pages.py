"""The offline pages, in headless Chromium."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from helpers import ROOT, run_hil, write_scenario
from playwright.sync_api import expect
from report_helpers import INJECTION_TEXT, count_recorded_ticks

import hil
from hil.report.figures.communication import project_principal_components


def get_traces(page, figure):
    return page.locator(f"#{figure} .plot").evaluate("plot => plot.data")


def get_table_rows(page, table):
    return [row.locator("td").all_inner_texts() for row in page.locator(f"#{table} tr:has(td)").all()]


def seek_to_time(page, seconds):
    page.locator("#time").fill(str(round(10 * seconds)))
    expect(page.locator("#clock")).to_have_text(f"task {seconds:.1f} s")


def download_svg(page, button):
    with page.expect_download() as download:
        page.click(button)
    return ElementTree.parse(download.value.path()).getroot()


def assert_markup_is_escaped(page):
    assert page.locator("h1").inner_text() == INJECTION_TEXT
    assert page.evaluate("window.ran") is None
    assert page.locator("main img, main svg a, main script").count() == 0


def test_run_page_matches_recording(reference_run, open_page):
    result = json.loads((reference_run / "result.json").read_text())
    page = open_page(Path(run_hil("report", reference_run).stdout.strip()))
    assert_markup_is_escaped(page)
    assert page.locator("#verdict").text_content() == "fail"
    expectations = get_table_rows(page, "expectations")
    assert (len(expectations), expectations[0][:3]) == (7, ["missed", "score", "≥ 0.99"])
    assert "was never detected" in expectations[0][4]

    seek_to_time(page, 8.5)
    expect(page.locator("#map .delivered")).to_have_attribute("data-count", "6")
    assert (page.locator("#map .dropped").count(), page.locator("#map .site").count()) == (0, 8)
    seek_to_time(page, 12.5)
    expect(page.locator("#map .dropped")).to_have_attribute("data-count", "6")
    page.click("#vehicles button:nth-child(2)")
    expect(page.locator("#vehicle-title")).to_have_text("Vehicle 2")
    assert get_table_rows(page, "inbox") == [["3", "4.0 s", "30%", "8 2"], ["1", "4.0 s", "10%", "8 0"]]
    assert get_table_rows(page, "token-log")[0] == ["12.0 s", "1", "✕ 2✕ 3", "12 0"]
    assert INJECTION_TEXT in "".join(download_svg(page, "#save-map").itertext())
    page.click("#next")
    expect(page.locator("#clock")).to_have_text("task 14.2 s")
    page.click("#expectations >> text=the agent lost control")
    expect(page.locator("#clock")).to_have_text("task 31.0 s")
    expect(page.locator("#vehicle-state")).to_contain_text("agent_crash")
    tick_count = count_recorded_ticks(reference_run)
    page.select_option("#rate", "16")
    page.click("#play")
    expect(page.locator("#clock")).to_have_text(f"landing {(tick_count - 1) / 10:.1f} s")
    assert page.locator("#map-coverage path").count() == page.locator("#map-tracks path").count() == 3

    loss = {trace["name"]: trace["y"] for trace in get_traces(page, "loss")}
    assert (sum(loss["delivered"]), np.flatnonzero(loss["lost"]).tolist()) == (result["link"]["delivered"], [10, 12])
    assert get_traces(page, "airtime")[0]["y"][:4] == [12, 0, 12, 0], "three tokens of 4 bytes at 800 bit/s"
    assert get_traces(page, "token-age")[0]["y"][8:16] == [2, 1, 2, 3, 4, 5, 6, 1]
    assert min(get_traces(page, "separation")[0]["y"]) == pytest.approx(result["min_separation_m"], abs=0.05)
    cells = get_traces(page, "attention")[0]
    assert cells["x"] == [2, 3, 1, 3, 1, 2]
    assert [weight for _, weight in cells["customdata"]] == [0.2, 0.3, 0.1, 0.3, 0.1, 0.2]
    assert len(set(cells["marker"]["color"])) == 3
    assert (
        sum(get_traces(page, "transmit-probabilities")[1]["y"])
        == len(get_traces(page, "tokens")[0]["x"])
        == result["link"]["sent"]
    )

    plot = page.locator("#separation .nsewdrag")
    plot.click(position={"x": plot.bounding_box()["width"] * 205 / tick_count, "y": 20}, force=True)
    expect(page.locator("#clock")).to_contain_text("task 20.")
    svg = download_svg(page, "#separation .save")
    assert svg.get("width") == "672"
    assert {"Distance (m)", "Task time (s)"} <= set(svg.itertext())
    assert "link =1+1</scrip…" in set(download_svg(page, "#events .save").itertext())


def test_missed_score_links_to_a_vehicle_and_its_inbox(open_page):
    result = hil.run(ROOT / "tests/data/verdicts/missed-score.yaml", backend="fast")
    page = open_page(hil.write_report(result.folder))
    link = page.locator("#expectations tr:has-text('score') .key-event").first
    vehicle_id = link.get_attribute("data-vehicle")
    assert f"vehicle {vehicle_id} was nearest" in link.text_content()
    assert 0 < float(link.get_attribute("data-time")) < 180
    link.click()
    expect(page.locator("#vehicle-title")).to_have_text(f"Vehicle {vehicle_id}")
    expect(page.locator("#clock")).to_contain_text("task")
    senders = {row[0] for row in get_table_rows(page, "inbox")}
    assert senders
    assert senders <= {"1", "2", "3", "4"} - {vehicle_id}


def test_pca_preserves_distances_of_coplanar_tokens():
    planar = np.random.default_rng(0).normal(size=(50, 2))
    planar = (planar - planar.mean(0)) / planar.std(0)
    projected, variance_ratios = project_principal_components(np.column_stack((100 * planar, planar + 7, np.ones(50))))
    assert variance_ratios.sum() == pytest.approx(1)
    assert projected @ projected.T == pytest.approx(2 * planar @ planar.T)


def test_pages_render_for_single_vehicle_and_for_empty_recording(open_page, monkeypatch):
    result = hil.run(write_scenario(vehicles=1, policy="scripted-silent", duration_s=1), backend="fast")
    page = open_page(hil.write_report(result.folder))
    expect(page.locator("#map .vehicle")).to_have_count(1)
    expect(page.locator("#separation")).to_contain_text("at least two vehicles")
    monkeypatch.setenv("HIL_PX4", "/nonexistent")
    page = open_page(hil.write_report(hil.run(write_scenario(), backend="sitl").folder))
    expect(page.locator(".notice")).to_contain_text("Px4Missing")
    assert page.locator("#map").count() == 0


def test_moved_suite_page_links_to_runs_and_renders_failures_first(open_page):
    scenario = write_scenario(
        duration_s=4, policy="teacher", expect={"tokens_dropped": {"max": 5}, "score": {"min": 0}}
    )
    Path("dark.yaml").write_text(yaml.safe_dump({"name": INJECTION_TEXT, "loss": 1}))
    cases = [{"scenario": str(scenario), "name": INJECTION_TEXT}]
    Path("suite.yaml").write_text(
        yaml.safe_dump({"name": INJECTION_TEXT, "scenarios": cases, "links": ["ideal", "dark.yaml"], "seeds": 2})
    )
    hil.suite("suite.yaml", backend="fast", out="first", jobs=1)
    page = open_page(hil.write_report(Path("first").rename("moved #1"), runs=2))
    assert_markup_is_escaped(page)
    assert page.locator("#matrix td.cell b").all_inner_texts() == ["2 of 2", "0 of 2"]
    assert get_traces(page, "score-loss")[0]["x"] == [0, 100]
    targets = page.locator("#runs a").evaluate_all("links => links.map(link => link.href.split('/').pop())")
    assert targets == ["result.json"] * 2 + ["report.html"] * 2
    page.click("#runs a.fail >> nth=1")
    page.wait_for_selector("body[data-ready] #map")
    expect(page.locator("header")).to_contain_text("seed 1")


def test_sweep_page_shows_confidence_intervals_and_worst_runs(open_page):
    scenario = write_scenario(name=Path("named.yaml"), duration_s=15, expect={"score": {"min": 0.3}})
    scenario.write_text(scenario.read_text() + yaml.safe_dump({"name": INJECTION_TEXT}))
    summary = hil.sweep(scenario, policies=["scripted", "scripted-silent"], seeds=20, jobs=1, out="sweep", record=True)
    scores = np.genfromtxt("sweep/episodes.csv", delimiter=",", names=True)["score"].reshape(2, 20)
    page = open_page(hil.write_report("sweep"))
    assert_markup_is_escaped(page)
    assert page.locator("#matrix td.cell b").all_inner_texts() == [f"{count} of 20" for count in (scores >= 0.3).sum(1)]
    trace = get_traces(page, "score-bytes")[0]
    row = summary["rows"][0]
    bars = trace["y"][0] - trace["error_y"]["arrayminus"][0], trace["y"][0] + trace["error_y"]["array"][0]
    assert (*bars, 10 ** trace["x"][0] - 1) == pytest.approx((*row["score_ci95"], row["bytes_on_air"]))
    assert "Bytes on air in an episode" in set(download_svg(page, "#score-bytes .save").itertext())
    assert page.locator("#runs a").first.get_attribute("href") == "./row-001/report.html"
    assert json.loads(Path("sweep/row-001/result.json").read_text())["score"] == scores[0].min() < scores[0].max()
