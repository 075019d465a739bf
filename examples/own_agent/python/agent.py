"""A `rescue` agent with MAVSDK and aiomqtt, in real time: `hil run rescue --agent "python agent.py"`."""

import asyncio
import contextlib
import json
import os
from pathlib import Path
from urllib.parse import urlsplit

import aiomqtt
from mavsdk.asyncio import ComponentType, Configuration, Mavsdk
from mavsdk.asyncio.plugins.action import ActionAsync
from mavsdk.asyncio.plugins.offboard import OffboardAsync, VelocityNedYaw
from mavsdk.asyncio.plugins.telemetry import TelemetryAsync
from planner import Planner

VEHICLE_ID = os.environ["HIL_VEHICLE_ID"]
SENSORS_TOPIC = f"hil/sensors/{VEHICLE_ID}"
TEAM_TOPIC = f"team/{VEHICLE_ID}"
MESSAGE_INTERVAL_TICKS = 5


async def wait_for_value(subscription, expected):
    async with contextlib.aclosing(subscription):
        async for value in subscription:
            if value == expected:
                break


async def fly_until_home(mqtt, telemetry, offboard, planner):
    """Send one setpoint for each sensor message, until the vehicle is ready to land."""
    await mqtt.subscribe([(SENSORS_TOPIC, 0), ("team/+", 0)])
    time_s = 0
    async for message in mqtt.messages:
        if message.topic.matches(TEAM_TOPIC):
            continue
        if not message.topic.matches(SENSORS_TOPIC):
            with contextlib.suppress(ValueError):  # A faulty teammate can send bytes that are not JSON.
                planner.receive_message(json.loads(message.payload), time_s)
            continue
        sensors = json.loads(message.payload)
        time_s = sensors["task_time_s"] or time_s
        planner.add_sightings(sensors.get("sightings", []))
        local = (await telemetry.position_velocity_ned()).position  # The local frame starts at the pad.
        position = planner.pad[0] + local.north_m, planner.pad[1] + local.east_m
        north_mps, east_mps, up_mps = planner.compute_velocity(position, -local.down_m, sensors)
        if planner.is_ready_to_land(-local.down_m, sensors):
            return
        await offboard.set_velocity_ned(VelocityNedYaw(north_mps, east_mps, -up_mps, 0))
        if sensors["phase"] == "task" and sensors["tick"] % MESSAGE_INTERVAL_TICKS == 0:
            await mqtt.publish(TEAM_TOPIC, json.dumps(planner.build_message(), separators=(",", ":")))


async def main():
    planner = Planner(json.loads(Path(os.environ["HIL_BRIEFING"]).read_text()))
    broker = urlsplit(os.environ["HIL_MQTT_URL"])
    async with Mavsdk(Configuration.create_with_component_type(ComponentType.COMPANION_COMPUTER)) as mavsdk:
        await mavsdk.add_any_connection(os.environ["HIL_MAVLINK_URL"])
        system = await mavsdk.first_autopilot(timeout_s=30)
        action = ActionAsync(system)
        offboard = OffboardAsync(system)
        telemetry = TelemetryAsync(system)

        await wait_for_value(telemetry.subscribe_health_all_ok(), True)
        await action.arm()
        await offboard.set_velocity_ned(VelocityNedYaw(0, 0, 0, 0))  # PX4 enters offboard mode only with a setpoint.
        await offboard.start()
        async with aiomqtt.Client(broker.hostname, broker.port) as mqtt:
            await fly_until_home(mqtt, telemetry, offboard, planner)
        await action.land()
        await wait_for_value(telemetry.subscribe_armed(), False)


if __name__ == "__main__":
    asyncio.run(main())
