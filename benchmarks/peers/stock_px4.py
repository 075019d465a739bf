"""The usual recipe: stock SIH instances, each behind its own mavsdk_server. `stock_px4.py PX4 VEHICLES FACTOR`.

They take off and then only follow a velocity setpoint at 10 Hz of their own time: no policy, broker or recording.
Stock PX4 and mavsdk_server listen on every interface while this runs.
"""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mavsdk_grpc
from mavsdk_grpc import System
from mavsdk_grpc.offboard import VelocityNedYaw

SERVER = Path(mavsdk_grpc.__file__).with_name("bin") / "mavsdk_server"
MEASUREMENT_S = 10
START_TIMEOUT_S = 40


async def wait_for_sample(stream, predicate):
    async for sample in stream:
        if predicate(sample):
            return


async def connect_drone(index):
    drone = System("127.0.0.1", 50100 + index)
    await drone.connect()
    await wait_for_sample(drone.telemetry.health(), lambda health: health.is_armable and health.is_home_position_ok)
    return drone


async def stream_setpoints(drone, clocks, index):
    await drone.offboard.set_velocity_ned(VelocityNedYaw(0, 0, -1, 0))
    await drone.action.arm()
    await drone.offboard.start()
    await drone.telemetry.set_rate_attitude_euler(10)
    async for attitude in drone.telemetry.attitude_euler():
        clocks[index] = attitude.timestamp_us / 1e6
        await drone.offboard.set_velocity_ned(VelocityNedYaw(2, 0, -0.5, 0))


async def measure_speed(vehicle_count):
    async with asyncio.timeout(START_TIMEOUT_S):
        drones = await asyncio.gather(*map(connect_drone, range(vehicle_count)))
        clocks = {}
        tasks = [asyncio.create_task(stream_setpoints(drone, clocks, index)) for index, drone in enumerate(drones)]
        while len(clocks) < vehicle_count:
            for finished_task in (await asyncio.wait(tasks, timeout=0.5))[0]:
                finished_task.result()
    await asyncio.sleep(2)
    start_clocks = dict(clocks)
    start_time = time.monotonic()
    await asyncio.sleep(MEASUREMENT_S)
    speeds = [(clocks[index] - start_clocks[index]) / (time.monotonic() - start_time) for index in clocks]
    return {"speed": sum(speeds) / vehicle_count, "clock_spread": 1 - min(speeds) / max(speeds)}


def main(px4, vehicle_count, factor):
    environment = {**os.environ, "PX4_SIM_MODEL": "sihsim_quadx", "PX4_SIM_SPEED_FACTOR": factor}
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        for index in range(vehicle_count):
            directory = Path(scratch) / str(index)
            directory.mkdir()
            for command in (
                [SERVER, "-p", str(50100 + index), f"udpin://127.0.0.1:{14540 + index}"],
                [px4, "-d", "-i", str(index), "-w", directory, px4.parents[1] / "etc"],
            ):
                process = subprocess.Popen(
                    command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
                )
                stack.callback(process.wait)
                stack.callback(process.kill)
        try:
            print(json.dumps(asyncio.new_event_loop().run_until_complete(measure_speed(vehicle_count))), flush=True)
        except Exception as error:  # Past some factor, they do not start or arm.
            print(json.dumps({"speed": 0, "clock_spread": 1, "error": repr(error)}), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]), sys.argv[3])
    os._exit(0)  # Open gRPC streams would block a normal exit.
