// A `rescue` agent in lockstep: `hil run rescue --agent "node agent.js"`.

import { readFileSync } from "node:fs";
import { PassThrough } from "node:stream";
import mqtt from "mqtt";
import { Autopilot } from "./autopilot.js";
import { Planner } from "./planner.js";

const { HIL_BRIEFING, HIL_MAVLINK_URL, HIL_MQTT_URL, HIL_VEHICLE_ID } = process.env;
const SENSORS_TOPIC = `hil/sensors/${HIL_VEHICLE_ID}`;
const TICK_TOPIC = `hil/tick/${HIL_VEHICLE_ID}`;
const TEAM_TOPIC = `team/${HIL_VEHICLE_ID}`;
const MESSAGE_INTERVAL_TICKS = 5;
const ARM_INTERVAL_TICKS = 10;

const planner = new Planner(JSON.parse(readFileSync(HIL_BRIEFING, "utf8")));
const autopilot = new Autopilot();
let isLanding = false;
let timeS = 0;

async function controlVehicle(sensors) {
  await autopilot.waitForTelemetry(sensors.time_boot_ms);
  const { x, y, z } = autopilot.localPosition; // The local frame starts at the pad.
  planner.addSightings(sensors.sightings ?? []);
  await autopilot.setVelocity(...planner.computeVelocity([planner.pad[0] + x, planner.pad[1] + y], -z, sensors));
  if (sensors.phase === "take-off" && !sensors.armed) {
    // PX4 arms in offboard mode only after it has received setpoints.
    if (sensors.tick % ARM_INTERVAL_TICKS === 2) await autopilot.startOffboard();
    if (sensors.tick % ARM_INTERVAL_TICKS === 7) await autopilot.arm();
  }
  if (sensors.phase === "task" && sensors.tick % MESSAGE_INTERVAL_TICKS === 0) {
    client.publish(TEAM_TOPIC, JSON.stringify(planner.buildMessage()));
  }
  isLanding = planner.isReadyToLand(-z, sensors);
  if (isLanding) await autopilot.land();
}

function receiveTeamMessage(payload) {
  try {
    planner.receiveMessage(JSON.parse(payload), timeS);
  } catch (error) {
    console.error(`Ignored a teammate's message: ${error.message}`);
  }
}

await autopilot.connect(HIL_MAVLINK_URL);
const client = mqtt.connect(HIL_MQTT_URL, { resubscribe: false });
client.on("connect", () => {
  client.stream.setNoDelay(true);
  client.subscribe([SENSORS_TOPIC, "team/+"], () => client.publish(TICK_TOPIC, "-1")); // Joins the lockstep.
});
client.on("error", (error) => console.error(`MQTT: ${error.message}`)); // It reconnects by itself.
const messages = new PassThrough({ objectMode: true }); // A queue, so that messages are handled one at a time.
client.on("message", (topic, payload) => messages.write([topic, payload]));

for await (const [topic, payload] of messages) {
  if (topic === SENSORS_TOPIC) {
    const sensors = JSON.parse(payload);
    if (sensors.tick < 0) continue;
    timeS = sensors.task_time_s ?? timeS;
    if (!isLanding) await controlVehicle(sensors);
    client.publish(TICK_TOPIC, String(sensors.tick));
  } else if (topic !== TEAM_TOPIC) {
    receiveTeamMessage(payload);
  }
}
