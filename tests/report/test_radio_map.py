"""`hil link coverage`, and the report's relief and radio shadow."""

from pathlib import Path

import pytest
import shapely
from helpers import run_hil, write_scenario

import hil
from hil.config.run_config import load_briefing
from hil.report.radio_map import serialize_site_layers

RIDGE_KEYS = {
    "area": {"north_m": 600, "east_m": 300},
    "terrain": {"ridge_height_m": 60, "ridge_north_m": 200, "ridge_width_m": 300, "roughness_m": 0},
    "link": {"frequency_mhz": 915, "tx_power_dbm": 0, "sensitivity_dbm": -100},
}


def test_coverage_separates_terrain_shadow_from_range():
    level = hil.link_coverage(write_scenario(**RIDGE_KEYS | {"terrain": "level"}))
    assert (level["covered_share"], level["source"]) == (1, "pads")
    assert level["min_margin_db"] == pytest.approx(100 - 87.5, abs=0.2)  # Free space to the far corner, at 618 m.
    scenario = write_scenario(**RIDGE_KEYS)
    ridge = hil.link_coverage(scenario)
    assert 0.5 < ridge["terrain_shadow_share"] < 2 / 3  # The shadow starts behind the crest.
    assert ridge["out_of_range_share"] == 0
    assert hil.link_coverage(scenario, height_m=400)["covered_share"] == 1
    assert hil.link_coverage(scenario, link="wifi")["out_of_range_share"] > 0.5


def test_coverage_needs_a_link_budget():
    process = run_hil("link", "coverage", "rescue", "--json")
    assert process.returncode == 2
    assert "--link sik" in process.json["error"]
    assert not Path("runs").exists()


def test_layers_have_the_ridge_and_its_shadow_in_north_and_east():
    briefing = load_briefing(write_scenario(**RIDGE_KEYS))
    layers = serialize_site_layers(briefing.scenario, briefing.area)
    levels_m = layers["relief"]["levels"]
    assert levels_m[0] <= 488 < 547 < levels_m[-1]
    (summit,) = layers["relief"]["bands"][-1]
    assert shapely.Polygon(summit).centroid.coords[0] == pytest.approx((200, 150), abs=3)
    (shadow,) = layers["shadow"]["rings"]
    assert shapely.contains_xy(shapely.Polygon(shadow), [150, 400], 150).tolist() == [False, True]


def test_level_site_has_no_layers():
    briefing = load_briefing(write_scenario(link="espnow"))
    assert serialize_site_layers(briefing.scenario, briefing.area) == {"relief": None, "shadow": None}


def test_pages_draw_the_layers_offline(open_page):
    scenario = write_scenario(**RIDGE_KEYS, duration_s=2)
    page = open_page(Path(hil.link_coverage(scenario)["map"]))
    assert page.locator("#coverage .heatmaplayer image").count() == 1
    page = open_page(hil.write_report(hil.run(scenario, backend="fast").folder))
    page.wait_for_selector("#map-shadow path")
    assert page.locator("#map-relief path").count() > 5
    assert "radio shadow from the pads" in page.locator("#map-site-key").text_content()
    page.uncheck("[data-layer=shadow]")
    page.wait_for_selector("#map-shadow path", state="detached")


def test_coverage_starts_at_the_ground_station():
    station = {"north_m": 200, "east_m": 150, "antenna_height_m": 40}  # On the crest.
    result = hil.link_coverage(write_scenario(**RIDGE_KEYS, ground_station=station))
    assert (result["source"], result["covered_share"]) == ("ground station", 1)
