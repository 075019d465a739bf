// The history of a flight, and queries of its state at any time. map_data.py defines the data.
// Times are seconds since the take-off began. Positions are metres [north, east, up], with null where unknown.
// A `vehicle`, `frame`, `decision` or `delivery` is a 0-based index.

const VEHICLE_COLOURS = ["#0072b2", "#c77700", "#8e44ad", "#0e8f9e", "#c2408a", "#7a5c2e", "#4b5563", "#5b6ee1"];
const TRACK_TOLERANCE_M = 0.3;
const TICK_S = 0.1;
const TIME_EPSILON_S = 1e-6;
const DROPOUT_KINDS = ["failsafe", "retired"];

// Codes of DeliveryStatus.
const DELIVERED = 0;
const DUPLICATED = 1;

/** Returns the CSS colour of a vehicle. */
function getVehicleColour(vehicle) {
  return VEHICLE_COLOURS[vehicle % VEHICLE_COLOURS.length];
}

/**
 * Binary search for the last entry that is not after `time`.
 * @param {number[]} times In ascending order.
 * @param {number} time
 * @returns {number} Its index, or -1.
 */
function findTimeIndex(times, time) {
  let low = 0;
  let high = times.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times[middle] <= time + TIME_EPSILON_S) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

/** Incremental polyline simplification of one vehicle's track, so that a long flight still draws quickly. */
class Track {
  /** The frames at which the track turns or reverses by more than TRACK_TOLERANCE_M. */
  vertexFrames = [];
  #anchor = null;
  #direction = null;
  #maxAlongTrack = 0;

  /** Extends the track to `position` at `frame`. `previousPosition` is that of the frame before. */
  addPosition(frame, position, previousPosition) {
    if (position[0] === null) return;
    if (!this.#anchor) {
      this.#addVertex(frame, position);
      return;
    }
    const north = position[0] - this.#anchor[0];
    const east = position[1] - this.#anchor[1];
    const distance = Math.hypot(north, east);
    if (!this.#direction && distance > 3 * TRACK_TOLERANCE_M) this.#direction = [north / distance, east / distance];
    if (!this.#direction) return;
    const alongTrack = north * this.#direction[0] + east * this.#direction[1];
    const crossTrack = Math.abs(north * this.#direction[1] - east * this.#direction[0]);
    this.#maxAlongTrack = Math.max(this.#maxAlongTrack, alongTrack);
    if (crossTrack <= TRACK_TOLERANCE_M && alongTrack >= this.#maxAlongTrack - TRACK_TOLERANCE_M) return;
    if (previousPosition[0] === null) this.#addVertex(frame, position);
    else this.#addVertex(frame - 1, previousPosition);
  }

  #addVertex(frame, position) {
    this.vertexFrames.push(frame);
    this.#anchor = position;
    this.#direction = null;
    this.#maxAlongTrack = 0;
  }
}

/** The history received so far. `frames`, `decisions` and `deliveries` are tables stored by column. */
class Flight {
  frames = { time: [], positions: [], interventions: [] };
  decisions = { time: [], transmitProbabilities: [], tokens: [], ages: [], attention: [], goals: [] };
  deliveries = { sender: [], receiver: [], status: [], corrupted: [], sent: [], delayMs: [] };
  /** With relays or a ground station, each transmission at each receiver. The station follows the last vehicle. */
  hops = { time: [], sender: [], receiver: [], hop: [], status: [] };
  sites = [];
  events = [];
  phases = {};
  /** For an agent program's run, the topics and payloads by `${sent} ${sender}`. Otherwise null. */
  messageTexts = null;
  #deliveriesByEndSecond = [];

  /** @param {Object} config The output of `serialize_config`. */
  constructor(config) {
    this.config = config;
    this.vehicles = [...Array(config.vehicleCount).keys()];
    this.tracks = this.vehicles.map(() => new Track());
  }

  get taskStart() {
    return this.phases.task ?? 0;
  }

  get taskEnd() {
    return this.phases.return ?? Infinity;
  }

  /** Appends the output of `serialize_history`. Batches must come in time order. */
  addBatch(batch) {
    const firstFrame = this.frames.time.length;
    const firstDelivery = this.deliveries.status.length;
    // Values are pushed one by one, because spreading a long column would overflow the call stack.
    for (const table of ["frames", "decisions", "deliveries", "hops"]) {
      for (const [name, column] of Object.entries(this[table])) {
        for (const value of batch[table][name]) column.push(value);
      }
    }
    for (const site of batch.sites) this.sites.push(site);
    for (const event of batch.events) this.events.push(event);
    Object.assign(this.phases, batch.phases);

    const { positions } = this.frames;
    for (let frame = firstFrame; frame < positions.length; frame++) {
      for (const vehicle of this.vehicles) {
        this.tracks[vehicle].addPosition(frame, positions[frame][vehicle], positions[frame - 1]?.[vehicle]);
      }
    }
    for (let delivery = firstDelivery; delivery < this.deliveries.status.length; delivery++) {
      if (this.deliveries.status[delivery] === DUPLICATED) continue;
      const second = Math.floor(this.#getEndTime(delivery));
      this.#deliveriesByEndSecond[second] ??= [];
      this.#deliveriesByEndSecond[second].push(delivery);
    }
  }

  /** Takes the output of `serialize_messages`. */
  setMessages({ sent, sender, text }) {
    this.messageTexts = new Map();
    for (const [index, line] of text.entries()) {
      const key = `${sent[index]} ${sender[index]}`;
      this.messageTexts.set(key, this.messageTexts.has(key) ? `${this.messageTexts.get(key)}\n${line}` : line);
    }
  }

  /** Formats `time` as seconds since the task began, such as "12.5 s". */
  formatTaskTime(time) {
    return `${(Math.round(10 * (time - this.taskStart)) / 10).toFixed(1)} s`;
  }

  /** Formats the token that `sender` transmitted at `decision`. Returns "" if it transmitted none. */
  formatToken(decision, sender) {
    const values = this.decisions.tokens[decision]?.[sender];
    if (!values) return "";
    const { tokenFieldCount, lengthField, destinationField } = this.config;
    const length = values[lengthField];
    const sentCount = length === undefined ? tokenFieldCount : lengthField + 1 + length;
    const destination = values[destinationField] ? `to ${values[destinationField]}: ` : "";
    return destination + values.slice(0, sentCount).join(" ") + (values.length < sentCount ? " …" : "");
  }

  /** Returns the name of the flight phase at `time`, or "" before the first. */
  getPhase(time) {
    return Object.keys(this.phases).findLast((phase) => this.phases[phase] <= time) ?? "";
  }

  /** Returns the latest decision at `time`, or -1 outside the task. */
  findDecision(time) {
    return time < this.taskEnd ? findTimeIndex(this.decisions.time, time) : -1;
  }

  /** Returns the known positions of a vehicle's simplified track from `firstFrame` to `lastFrame`, inclusive. */
  getPath(vehicle, firstFrame, lastFrame) {
    const vertexFrames = this.tracks[vehicle].vertexFrames.filter((frame) => frame > firstFrame && frame < lastFrame);
    return [firstFrame, ...vertexFrames, lastFrame]
      .map((frame) => this.frames.positions[frame][vehicle])
      .filter((position) => position[0] !== null);
  }

  /**
   * Iterates over the deliveries that arrived or were dropped from `startTime` to `endTime`.
   * @yields {number[]} The deliveries of one second, latest second first.
   */
  *iterateDeliveries(startTime, endTime) {
    const limit = endTime + TIME_EPSILON_S;
    const isInInterval = (delivery) => this.#getEndTime(delivery) >= startTime && this.#getEndTime(delivery) <= limit;
    for (let second = Math.floor(limit); second >= Math.max(Math.floor(startTime), 0); second--) {
      yield (this.#deliveriesByEndSecond[second] ?? []).filter(isInInterval);
    }
  }

  /**
   * Finds the end time of the next or the previous delivery.
   * @param {number} time
   * @param {1|-1} direction 1 searches after `time`, and -1 before the tick that ends at `time`.
   * @returns {number|null} Null if there is no such delivery.
   */
  findAdjacentDeliveryTime(time, direction) {
    const isCandidate = (end) => (direction > 0 ? end > time + TIME_EPSILON_S : end <= time - TICK_S + TIME_EPSILON_S);
    const secondCount = this.#deliveriesByEndSecond.length;
    for (let second = Math.floor(time); second >= 0 && (direction < 0 || second < secondCount); second += direction) {
      const deliveries = this.#deliveriesByEndSecond[second] ?? [];
      const endTimes = deliveries.map((delivery) => this.#getEndTime(delivery)).filter(isCandidate);
      if (endTimes.length) return endTimes.reduce((nearest, end) => (direction * end < direction * nearest ? end : nearest));
    }
    return null;
  }

  /**
   * Lists what crossed the air from `startTime` to `endTime`: each hop if the run recorded hops, else each delivery.
   * @returns {{sender: number, receiver: number, outcome: "delivered"|"relayed"|"dropped"}[]}
   */
  listTransmissions(startTime, endTime) {
    const describe = ({ sender, receiver, status, hop }, index) => {
      const success = hop?.[index] ? "relayed" : "delivered";
      return { sender: sender[index], receiver: receiver[index], outcome: status[index] === DELIVERED ? success : "dropped" };
    };
    const { hops, deliveries } = this;
    if (!hops.time.length) return [...this.iterateDeliveries(startTime, endTime)].flat().map((index) => describe(deliveries, index));
    const first = findTimeIndex(hops.time, startTime) + 1;
    return Array.from({ length: findTimeIndex(hops.time, endTime) + 1 - first }, (_, offset) => first + offset)
      .filter((index) => hops.status[index] !== DUPLICATED)
      .map((index) => describe(hops, index));
  }

  /** Returns the latest state at `time` of each site that is not absent. */
  getSites(time) {
    const taskTime = Math.max(time - this.taskStart, 0);
    const latestById = new Map();
    for (const site of this.sites) {
      if (site.taskTime <= taskTime + TIME_EPSILON_S) latestById.set(site.id, site);
    }
    return [...latestById.values()].filter((site) => site.state !== "absent");
  }

  /** Returns the events that have begun and not ended at `time`. Their `vehicle` is 1-based, or 0 for the swarm. */
  getActiveEvents(time) {
    const activeEvents = [];
    for (const event of this.events) {
      if (event.time > time + TIME_EPSILON_S) continue;
      const index = activeEvents.findIndex((active) => active.vehicle === event.vehicle && active.text === event.text);
      if (event.begins) activeEvents.push(event);
      else if (index >= 0) activeEvents.splice(index, 1);
    }
    return activeEvents;
  }

  /** Returns when a vehicle left the task, after which its sensor adds no coverage. Infinity if it never did. */
  getDropoutTime(vehicle) {
    const dropout = this.events.find((event) => event.vehicle === vehicle + 1 && DROPOUT_KINDS.includes(event.kind));
    return dropout?.time ?? Infinity;
  }

  #getEndTime(delivery) {
    return this.deliveries.sent[delivery] + this.deliveries.delayMs[delivery] / 1000;
  }
}
