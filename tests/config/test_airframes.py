import re
from pathlib import Path

import pytest
import yaml
from helpers import write_scenario

import hil
from hil.config import names
from hil.config.run_config import load_run_config
from hil.errors import InputError

KEYS = {
    "mass_kg": 4.6,
    "rotor_count": 6,
    "arm_length_m": 0.4,
    "max_thrust_n": 16,
    "drag_area_m2": 0.12,
    "battery_wh": 220,
    "hover_power_w": 600,
}


def test_name_file_and_keys_resolve_to_a_self_contained_scenario():
    Path("site").mkdir()
    path = hil.init("hexa", "site/copy.yaml")
    expected = load_run_config(write_scenario(airframe="hexa")).briefing.vehicle.airframe
    assert (expected.mass_kg, expected.rotor_count) == (4.6, 6)
    for airframe in ("copy.yaml", yaml.safe_load(path.read_text())):
        run_config = load_run_config(write_scenario("site/short.yaml", airframe=airframe))
        stored = load_run_config(write_scenario(**run_config.dump_scenario() | {"name": "stored.yaml"}))
        assert run_config.briefing.vehicle.airframe == stored.briefing.vehicle.airframe == expected


def test_override_reaches_inside_a_named_airframe():
    airframe = load_run_config(write_scenario(airframe="hexa"), {"airframe.mass_kg": 6}).scenario.airframe
    assert (airframe.mass_kg, airframe.rotor_count) == (6, 6)


@pytest.mark.parametrize(
    ("keys", "expected_s"), [({}, 1200), ({"airframe": KEYS}, 72_000), ({"airframe": KEYS, "endurance_s": 90}, 90)]
)
def test_battery_replaces_only_the_default_endurance(keys, expected_s):
    assert load_run_config(write_scenario(**keys)).scenario.endurance_s == expected_s


@pytest.mark.parametrize(
    ("airframe", "message"),
    [
        (KEYS | {"max_thrust_n": 7}, "max_thrust_n: it cannot hover"),
        (KEYS | {"max_thrust_n": 9}, "Raise max_thrust_n to 9.8 or more"),
        (KEYS | {"max_thrust_n": 1600}, "thrust of one rotor, in newtons"),
        (KEYS | {"battery_wh": 2}, "lasts 12 s"),
        (KEYS | {"rotor_count": 5}, "rotor_count: should be 4, 6 or 8"),
        (KEYS | {"mass": 5}, "mass_kg"),
        ("hexxa", "hexa"),
    ],
)
def test_invalid_airframe_is_refused(airframe, message):
    with pytest.raises(InputError, match=re.escape(message)):
        hil.check(write_scenario(airframe=airframe))


def test_check_detects_an_airframe_file_and_adds_its_figures():
    Path("own.yaml").write_text(yaml.safe_dump({key: str(value) for key, value in KEYS.items()}))
    resolved = hil.check("own.yaml")
    assert (resolved["kind"], resolved["thrust_to_weight"], resolved["hover_time_s"]) == ("airframe", 2.13, 1320)
    assert set(hil.schema("airframe")["required"]) == set(KEYS)


@pytest.mark.parametrize("name", names.list_airframes())
def test_each_shipped_value_has_a_source_or_is_marked_as_assumed(name):
    fields = yaml.safe_load(names.list_airframes()[name].read_text())
    cited_keys = {key for source in fields["sources"] for key in source.split(":")[0].split(", ")}
    assert set(fields) - {"description", "sources", "assumed", "rotor_count"} <= cited_keys | set(fields["assumed"])
    assert hil.built_in()["airframes"][name] == hil.check(name)["description"]
