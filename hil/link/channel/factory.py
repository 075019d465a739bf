"""Creates the channel of a scenario, in the same way for every backend."""

import numpy as np
from numpy.typing import ArrayLike

from firmware_bridge.arrays import FloatArray
from hil.link.channel.model import Channel
from hil.link.relay.channel import RelayChannel
from hil.scenario.area import Area
from hil.scenario.schema import GroundStation, Scenario
from hil.scenario.terrain import Terrain, build_terrain
from hil.scenario.timeline import Timeline


def create_channel(
    scenario: Scenario, seeds: ArrayLike, queue_frames: int = 1, terrain: Terrain | None = None
) -> Channel:
    """Create a channel with the link that a resolved scenario starts with.

    Args:
        scenario: A resolved scenario.
        seeds: The seed of each world, shape [world], or one seed.
        queue_frames: The length of each transmit queue, if the profile sets none.
        terrain: The scenario's terrain, if the caller has already built it.
    """
    terrain = terrain or build_terrain(scenario, Area.from_scenario(scenario))
    profile = Timeline(scenario).get_conditions(-1).link
    if not needs_relay_channel(scenario):
        return Channel(profile, seeds, scenario.vehicles, queue_frames, terrain)
    station = scenario.ground_station
    station_position = locate_antenna(station, terrain) if station else None
    return RelayChannel(profile, seeds, scenario.vehicles, queue_frames, terrain, station_position)


def needs_relay_channel(scenario: Scenario) -> bool:
    return bool(scenario.ground_station or any(link.relay for link in Timeline(scenario).links))


def locate_antenna(station: GroundStation, terrain: Terrain) -> FloatArray:
    """Return the position of the station's antenna in the world frame, in metres, shape [3]."""
    position = np.array([station.north_m, station.east_m, station.antenna_height_m], float)
    position[2] += terrain.get_ground_heights(position[None])[0]
    return position
