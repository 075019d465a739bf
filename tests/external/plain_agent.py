"""An agent program in pymavlink and paho that knows only the environment variables, and imports nothing of ours.

It climbs to 5 m, flies 40 m north during the task, and lands. Each tick it publishes a timestamp. On exit or
SIGTERM it prints one line of JSON with what it sent and received.
"""

import argparse
import json
import os
import queue
import signal
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import paho.mqtt.client as mqtt
from pymavlink import mavutil

VELOCITY_TYPE_MASK = 0b1101_1100_0111
OFFBOARD_MODE = (6, 0)
LAND_MODE = (4, 6)

parser = argparse.ArgumentParser()
parser.add_argument("--lockstep", action="store_true")
parser.add_argument("--no-landing", action="store_true")
parser.add_argument("--forge-sensors", action="store_true", help="Vehicle 2 publishes on vehicle 1's sensor topic.")
parser.add_argument("--crash-at-s", type=float)
parser.add_argument("--payload-bytes", type=int, default=0)
parser.add_argument("--sensor-log", help="A file for the sensor messages, in which {} stands for the vehicle id.")
arguments = parser.parse_args()

vehicle_id = int(os.environ["HIL_VEHICLE_ID"])
briefing = json.loads(Path(os.environ["HIL_BRIEFING"]).read_text())
mavlink_url = urlsplit(os.environ["HIL_MAVLINK_URL"])
mqtt_url = urlsplit(os.environ["HIL_MQTT_URL"])
sensor_queue = queue.Queue()
summary = {"sent": 0, "received": [], "topics": {}}
sensor_lines = []


def handle_connect(client, *_):
    client.subscribe("#")
    if arguments.lockstep:
        client.publish(f"hil/tick/{vehicle_id}", "-1")


def handle_message(_client, _userdata, message):
    summary["topics"][message.topic] = summary["topics"].get(message.topic, 0) + 1
    if message.topic == f"hil/sensors/{vehicle_id}":
        sensor_queue.put(json.loads(message.payload))
    elif message.topic.startswith("team/") and message.topic != f"team/{vehicle_id}":
        try:
            fields = json.loads(message.payload)
            summary["received"].append((message.topic, fields["tick"], time.monotonic() - float(fields["time_s"])))
        except ValueError:
            summary["unreadable"] = summary.get("unreadable", 0) + 1


def send_command(command, *parameters):
    autopilot.mav.command_long_send(autopilot.target_system, 1, command, 0, *parameters, *[0] * (7 - len(parameters)))


def control_vehicle(sensors):
    is_retry_tick = sensors["tick"] % 5 == 4
    if sensors["phase"] == "return" and not arguments.no_landing:
        if is_retry_tick:
            send_command(mavutil.mavlink.MAV_CMD_DO_SET_MODE, 1, *LAND_MODE)
        return
    climb_mps = min(5 - sensors["estimate"]["up_m"], 2)
    north_mps = (
        4 if sensors["phase"] == "task" and sensors["estimate"]["north_m"] < briefing["pad"]["north_m"] + 40 else 0
    )
    autopilot.mav.set_position_target_local_ned_send(
        0, autopilot.target_system, 1, 1, VELOCITY_TYPE_MASK, 0, 0, 0, north_mps, 0, -climb_mps, 0, 0, 0, 0, 0
    )
    if not sensors["armed"] and is_retry_tick:
        send_command(mavutil.mavlink.MAV_CMD_DO_SET_MODE, 1, *OFFBOARD_MODE)
        send_command(mavutil.mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1)


def publish_messages(sensors):
    if arguments.forge_sensors and vehicle_id == 2 and sensors["tick"] < 20:
        client.publish("hil/sensors/1", json.dumps(sensors), qos=1, retain=True)
    for sighting in sensors.get("sightings", ()):
        client.publish(f"hil/findings/{vehicle_id}", json.dumps(sighting))
        if briefing["ground_station"] and sensors["tick"] % 5 == 0:
            client.publish("station/reports", json.dumps(sighting), qos=1)
    if sensors["phase"] == "task":
        fields = {"tick": sensors["tick"], "time_s": f"{time.monotonic():016.5f}", "note": "<b>"}
        client.publish(f"team/{vehicle_id}", json.dumps(fields).ljust(arguments.payload_bytes))
        summary["sent"] += 1


def run_ticks():
    warm_up_count = 0
    while True:
        sensors = sensor_queue.get()
        while autopilot.recv(4096):
            pass
        if sensors["tick"] < 0 and arguments.lockstep:
            continue
        if sensors["tick"] < 0:
            warm_up_count += 1
            control_vehicle({**sensors, "tick": warm_up_count})
            continue
        sensor_lines.append(json.dumps(sensors))
        if sensors["task_time_s"] is not None and sensors["task_time_s"] == arguments.crash_at_s and vehicle_id == 1:
            raise RuntimeError("a scripted error")
        control_vehicle(sensors)
        publish_messages(sensors)
        if arguments.lockstep:
            client.publish(f"hil/tick/{vehicle_id}", str(sensors["tick"]))


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
autopilot = mavutil.mavlink_connection(f"udpin:{mavlink_url.hostname}:{mavlink_url.port}")
autopilot.wait_heartbeat()
client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, "the-same-id")
client.on_connect = handle_connect
client.on_message = handle_message
client.reconnect_delay_set(0.1, 0.1)
client.connect(mqtt_url.hostname, mqtt_url.port)
client.loop_start()
try:
    run_ticks()
finally:
    if arguments.sensor_log:
        Path(arguments.sensor_log.format(vehicle_id)).write_text("\n".join([json.dumps(briefing), *sensor_lines]))
    print(json.dumps({**summary, "cpu_s": time.process_time()}))
