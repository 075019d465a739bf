"""`hil link path`."""

import contextlib
from pathlib import Path

import pytest
from helpers import public_data, run_hil
from hypothesis import given, settings
from hypothesis import strategies as st

import hil

PROFILE = "distance_m,ground_m,cover_m\n0,100,9\n400.5,130,10.5\n1000,90,9\n"


def compute_losses(text):
    Path("profile.csv").write_text(text)
    return hil.link_path("profile.csv", 915, 3, 20)


@pytest.mark.parametrize(("name", "free_space_db", "diffraction_db"), [("1km", 72.62, 19.97), ("10km", 92.09, 29.00)])
def test_published_itu_paths_are_within_half_a_decibel(name, free_space_db, diffraction_db):
    result = hil.link_path(public_data(f"terrain/itu-p1812/path-{name}.csv"), 95.3, 60, 7)
    assert result["free_space_loss_db"] == pytest.approx(free_space_db, abs=0.5)
    assert result["diffraction_loss_db"] == pytest.approx(diffraction_db, abs=0.5)


def test_command_adds_cover_between_the_ends_only():
    expected = compute_losses("distance_m,ground_m\n0,100\n400.5,140.5\n1000,90\n")
    # The edge is 34.7 m above the path, which gives a Fresnel parameter of 5.53.
    assert expected["diffraction_loss_db"] == pytest.approx(37.6, abs=0.1)
    Path("cover.csv").write_text(PROFILE)
    options = "--frequency-mhz", 915, "--tx-height-m", 3, "--rx-height-m", 20, "--json"
    assert run_hil("link", "path", "cover.csv", *options).json == expected


def test_spreadsheet_export_gives_the_same_losses():
    text = "North ridge\n\nGround (m);Distance (m);Ground cover (m)\r\n100;50;9\r\n\r\n130;450,5;10,5\r\n90;1050;9\r\n"
    assert compute_losses(text) == compute_losses(PROFILE)


def test_two_rows_have_no_diffraction():
    assert compute_losses("distance_m,ground_m\n0,0\n1000,0\n")["diffraction_loss_db"] == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("distance_m", "distance_km", "one column distance_m"),
        ("cover_m", "cover_ft", "one column cover_m"),
        ("400.5", "1000", "line 4: distance_m: should be greater"),
        ("130", "-32768", "line 3: ground_m: should be from -500"),
        ("130", "", "line 3: ground_m: has no value"),
        ("400.5,130,10.5\n1000,90,9\n", "", "a row for each end"),
    ],
)
def test_invalid_profile_names_the_cause(old, new, message):
    with pytest.raises(hil.InputError, match=message):
        compute_losses(PROFILE.replace(old, new))


def test_frequency_in_hertz_is_rejected():
    with pytest.raises(hil.InputError, match="frequency_mhz"):
        hil.link_path("profile.csv", 915e6, 3, 20)


@settings(max_examples=100)
@given(st.integers(0, len(PROFILE)), st.integers(0, 5), st.text('0123456789,.;-e\n" m', max_size=5))
def test_edited_profile_gives_finite_losses_or_an_input_error(start, length, replacement):
    with contextlib.suppress(hil.InputError):
        result = compute_losses(PROFILE[:start] + replacement + PROFILE[start + length :])
        assert 0 <= result["diffraction_loss_db"] < result["total_loss_db"] < 1000
