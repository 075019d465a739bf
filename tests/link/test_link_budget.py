"""Path loss, shadowing, carrier sense and capture."""

import numpy as np
import pytest
from pydantic import ValidationError

from hil.config.links import load_link
from hil.link.channel.link_budget import compute_link_losses_db, compute_link_margin_db
from hil.link.channel.model import Channel
from hil.link.channel.path_loss import compute_diffraction_loss_db
from hil.link.channel.records import DELIVERY_STATUS_NAMES, SECOND
from hil.link.packet import create_packets
from hil.scenario.link_profile import LinkProfile
from hil.scenario.terrain import LEVEL_TERRAIN, HeightGrid, Terrain

BUDGET = {"frequency_mhz": 915, "tx_power_dbm": 0, "sensitivity_dbm": -100}
RADIO = LinkProfile(**BUDGET, rate_bps=8000, half_duplex=True)


def create_ridge(crest_north_m, height_m, half_width_m=100):
    north_m = np.arange(0, 6001, 10.0)
    heights_m = height_m * np.maximum(1 - abs(north_m - crest_north_m) / half_width_m, 0)
    return Terrain(HeightGrid(np.repeat(heights_m[:, None], 2, 1), 0.0, 0.0, 10.0))


def transmit_once(profile, positions, senders=(0,), terrain=LEVEL_TERRAIN, world_count=1):
    """Each of `senders` broadcasts at time 0. `positions` holds north, east and up. Returns outcomes and channel."""
    channel = Channel(profile, np.arange(world_count), len(positions), terrain=terrain)
    worlds = np.repeat(np.arange(world_count), len(senders))
    channel.send_packets(create_packets(np.arange(len(worlds)), np.tile(senders, world_count), 10, worlds=worlds), 0)
    outcomes = channel.advance_to(10 * SECOND, np.tile(np.array(positions, float), (world_count, 1, 1)))
    return outcomes, channel


def get_statuses(outcomes):
    rows = outcomes[["sender", "receiver", "status"]].tolist()
    return {(sender, receiver): DELIVERY_STATUS_NAMES[status] for sender, receiver, status in rows}


def measure_delivery_rate(profile, distance_m, terrain=LEVEL_TERRAIN):
    _, channel = transmit_once(profile, [(0, 0, 30), (distance_m, 0, 30)], terrain=terrain, world_count=4000)
    return channel.compute_metrics()["tokens_delivered"].mean()


def test_margin_is_the_budget_less_the_free_space_loss():
    profile = LinkProfile(**BUDGET, antenna_gain_dbi=2, system_loss_db=5)
    margins_db = compute_link_margin_db(profile, LEVEL_TERRAIN, (0, 0, 50), [(1000, 0, 50), (0, 0, 150)])
    assert margins_db == pytest.approx([99 - 91.68, 99 - 71.68], abs=0.01)
    assert compute_link_margin_db(load_link("ideal"), LEVEL_TERRAIN, (0, 0, 0), (1e4, 0, 0)) == np.inf


@pytest.mark.parametrize(("fresnel_parameter", "knife_edge_db"), [(-1, 0), (-0.5, 1.96), (0, 6.03), (2.4, 20.54)])
def test_single_edge_gives_the_knife_edge_loss(fresnel_parameter, knife_edge_db):
    height_m = fresnel_parameter / np.sqrt(2 * 400 / (1.0 * 100 * 300))
    loss_db = compute_diffraction_loss_db(np.array([0.0, 100, 400]), np.array([0, height_m, 0]), 1.0)
    assert loss_db == pytest.approx(knife_edge_db + (1 - np.exp(-knife_edge_db / 6)) * 10.008, abs=0.03)


def test_flat_grid_gives_the_losses_of_no_terrain():
    endpoints = (0, 0, 1), [(3000, 0, 5), (200, 40, 20)]
    expected = compute_link_losses_db(RADIO, LEVEL_TERRAIN, *endpoints)
    assert expected[1][0] > 5
    np.testing.assert_array_equal(compute_link_losses_db(RADIO, create_ridge(100, 0), *endpoints), expected)


def test_one_frame_in_ten_is_lost_at_the_sensitivity():
    profile = LinkProfile(**BUDGET | {"sensitivity_dbm": -91.68})
    assert measure_delivery_rate(profile, 1000) == pytest.approx(0.9, abs=0.015)


def test_drop_cause_separates_terrain_from_range():
    positions = [(0, 0, 20), (300, 0, 20), (1000, 0, 20), (6000, 0, 20)]
    outcomes, _ = transmit_once(RADIO, positions, terrain=create_ridge(500, 80))
    assert get_statuses(outcomes) == {(0, 1): "delivered", (0, 2): "terrain", (0, 3): "out_of_range"}


def test_senders_that_a_ridge_separates_collide_above_it():
    positions = [(0, 0, 20), (1000, 0, 20), (500, 0, 130)]
    statuses = get_statuses(transmit_once(RADIO, positions, (0, 1), create_ridge(500, 80))[0])
    assert statuses == {(0, 1): "terrain", (1, 0): "terrain", (0, 2): "collided", (1, 2): "collided"}
    assert set(get_statuses(transmit_once(RADIO, positions, (0, 1))[0]).values()) == {"delivered"}


@pytest.mark.parametrize(("interferer_north_m", "expected"), [(190, "collided"), (210, "delivered")])
def test_frame_that_is_6_db_stronger_is_captured(interferer_north_m, expected):
    profile = RADIO.model_copy(update={"access": "collisions"})
    statuses = get_statuses(transmit_once(profile, [(0, 0, 30), (-100, 0, 30), (interferer_north_m, 0, 30)], (1, 2))[0])
    assert (statuses[1, 0], statuses[2, 0]) == (expected, "collided")


def test_shadowing_is_reciprocal_and_correlated_over_distance():
    profile = LinkProfile(**BUDGET, shadowing_db=4)
    positions = [(0, 0, 30), (1013, 7, 30), (1016, 9, 30), (1013, 207, 30)]
    margins_db = transmit_once(profile, positions, world_count=4000)[1].margins_db
    np.testing.assert_array_equal(margins_db[:, 0], margins_db[:, :, 0])
    shadowing_db = margins_db[:, 0, 1:] - compute_link_margin_db(profile, LEVEL_TERRAIN, positions[0], positions[1:])
    assert shadowing_db.mean(0) == pytest.approx([0] * 3, abs=0.2)
    assert shadowing_db.std(0) == pytest.approx([4] * 3, rel=0.04)
    # The paths share one end, which contributes half of the variance.
    assert np.corrcoef(shadowing_db.T)[0, 1:] == pytest.approx([1, 0.5], abs=0.04)


def test_stalled_frame_arrives_once_the_receiver_leaves_the_shadow():
    channel = Channel(LinkProfile(**BUDGET, on_loss="stall"), 0, 2, terrain=create_ridge(500, 80))
    channel.send_packets(create_packets(0, [0], 10), 0)
    assert not len(channel.advance_to(SECOND, np.array([[(0.0, 0, 20), (1000, 0, 20)]])))
    outcomes = channel.advance_to(2 * SECOND, np.array([[(0.0, 0, 20), (300, 0, 20)]]))
    assert get_statuses(outcomes) == {(0, 1): "delivered"}


@pytest.mark.parametrize(
    ("link", "distance_m", "min_rate", "max_rate"),
    [
        ("espnow", 150, 0.98, 1),
        ("espnow", 300, 0.57, 0.63),
        ("wifi", 100, 0.93, 0.96),
        ("wifi", 400, 0, 0.05),
        ("sik", 1500, 0.97, 1),
        ("lora", 6000, 0.99, 1),
    ],
)
def test_built_in_radios_have_their_stated_range(link, distance_m, min_rate, max_rate):
    assert min_rate <= measure_delivery_rate(load_link(link), distance_m) <= max_rate


def test_sik_does_not_cross_6_km_of_hills():
    assert measure_delivery_rate(load_link("sik"), 6000, create_ridge(3000, 60, 1000)) == 0


@pytest.mark.parametrize("keys", [{"frequency_mhz": 915, "tx_power_dbm": 20}, {"shadowing_db": 3}])
def test_incomplete_link_budget_is_rejected(keys):
    with pytest.raises(ValidationError, match="A link budget needs"):
        LinkProfile(**keys)
