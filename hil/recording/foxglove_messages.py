"""Messages in Foxglove's schemas, which its 3D, Map and Log panels draw. Their axes are east, north and up."""

import math

from foxglove import messages

from firmware_bridge.arrays import FloatArray
from firmware_bridge.world_frame import WorldFrame
from hil.recording.topics import TICK_NS

SCHEMAS = {
    "/foxglove/frame": messages.FrameTransform.get_schema(),
    "/foxglove/poses": messages.PosesInFrame.get_schema(),
    "/foxglove/locations": messages.LocationFixes.get_schema(),
    "/foxglove/log": messages.Log.get_schema(),
}
_FRAME_ID = "origin"


def _make_timestamp(tick: int) -> messages.Timestamp:
    return messages.Timestamp(*divmod(tick * TICK_NS, 10**9))


def encode_frame_transform() -> bytes:
    """Encode an identity transform, because the 3D panel lists only frames that occur in a transform."""
    return messages.FrameTransform(
        timestamp=_make_timestamp(0),
        parent_frame_id="world",
        child_frame_id=_FRAME_ID,
        translation=messages.Vector3(),
        rotation=messages.Quaternion(w=1),
    ).encode()


def encode_poses(tick: int, states: FloatArray) -> bytes:
    """Encode `states` [vehicle, 6] as poses. Attitude is not recorded, so yaw is the direction of the velocity."""
    poses = []
    for north, east, up, north_mps, east_mps, _ in states.tolist():
        half_yaw = math.atan2(north_mps, east_mps) / 2
        orientation = messages.Quaternion(z=math.sin(half_yaw), w=math.cos(half_yaw))
        poses.append(messages.Pose(position=messages.Vector3(x=east, y=north, z=up), orientation=orientation))
    return messages.PosesInFrame(timestamp=_make_timestamp(tick), frame_id=_FRAME_ID, poses=poses).encode()


def encode_locations(tick: int, states: FloatArray, world: WorldFrame) -> bytes:
    stamp = _make_timestamp(tick)
    fixes = []
    for vehicle_id, position in enumerate(states[:, :3].tolist(), 1):
        latitude, longitude, altitude = world.to_geodetic(*position)
        fixes.append(
            messages.LocationFix(
                timestamp=stamp,
                frame_id=f"vehicle-{vehicle_id}",
                latitude=latitude,
                longitude=longitude,
                altitude=altitude,
            )
        )
    return messages.LocationFixes(fixes=fixes).encode()


def encode_log(tick: int, kind: str, text: str) -> bytes:
    return messages.Log(
        timestamp=_make_timestamp(tick), level=messages.LogLevel.Warning, name=kind, message=text
    ).encode()
