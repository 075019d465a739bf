// Where one vehicle flies in `rescue`, without I/O. Points are [north, east] in metres, in the briefing's frame.

const CELL_M = 25;
const VISIT_RADIUS_M = 12;
const VISIT_GAP_S = 10; // Reports of one cell that are closer in time count as one visit.
const REVISIT_COST_M = 200;
const TURN_COST_M = 20;
const TEAMMATE_CELL_COST_M = 100;
const TEAMMATE_TIMEOUT_S = 5;
const POSITION_GAIN = 0.7; // 1/s.
const CLIMB_MPS = 3;

/** Searches a grid of cells, and sends the nearest vehicles to each target that the team has sighted. */
export class Planner {
  headingRad = 0;
  targets = new Map(); // Positions, by track.
  closedTracks = new Set();
  teammates = new Map(); // The time and the position of the last message, by vehicle id.

  constructor(briefing) {
    this.briefing = briefing;
    this.vehicleId = briefing.vehicle_id;
    this.pad = [briefing.pad.north_m, briefing.pad.east_m];
    this.position = this.pad;
    const corners = briefing.area.flatMap((polygon) => polygon[0]);
    const [norths, easts] = [0, 1].map((axis) => divideRange(corners.map((corner) => corner[axis])));
    const points = easts.flatMap((east) => norths.map((north) => [north, east]));
    const cellsPerVehicle = points.length / (briefing.teammates.length + 1);
    this.cells = points.map((point, index) => ({
      point,
      isOwn: Math.floor(index / cellsPerVehicle) + 1 === this.vehicleId,
      visitCount: 0,
      lastVisitS: -Infinity,
    }));
  }

  addSightings(sightings) {
    for (const sighting of sightings) {
      this.targets.set(sighting.track, [sighting.north_m, sighting.east_m].map(Math.round));
      if (sighting.status === "closed") this.closedTracks.add(sighting.track);
    }
  }

  /** Each message repeats all that the vehicle knows of targets, so a lost one needs no retry. */
  buildMessage() {
    return {
      id: this.vehicleId,
      position: this.position.map(Math.round),
      open: this.getOpenTargets().map(([track, point]) => [track, ...point]),
      closed: [...this.closedTracks],
    };
  }

  receiveMessage(message, timeS) {
    this.teammates.set(message.id, { timeS, point: message.position });
    this.recordVisit(message.position, timeS);
    this.closedTracks = this.closedTracks.union(new Set(message.closed));
    for (const [track, ...point] of message.open) this.targets.getOrInsert(track, point);
  }

  /** Returns north, east and up in m/s. `heightM` is above the pad. */
  computeVelocity(position, heightM, sensors) {
    this.position = position;
    const climbM = this.briefing.altitude_layer_m - heightM;
    const upMps = Math.min(POSITION_GAIN * climbM, CLIMB_MPS);
    if (climbM > 1 || sensors.nearby.some(isLandingInPath)) return [0, 0, upMps];
    let goal = this.pad;
    let gain = POSITION_GAIN;
    if (sensors.phase === "task") {
      this.recordVisit(position, sensors.task_time_s);
      goal = this.assignTarget(sensors.task_time_s);
      if (!goal) {
        goal = findCheapest(this.cells, (cell) => this.computeCellCost(cell)).point;
        gain = 10 * POSITION_GAIN; // A cell is crossed at top speed.
      }
    }
    this.headingRad = this.computeBearing(goal);
    const speedMps = Math.min(gain * computeDistance(goal, position), this.briefing.top_speed_mps);
    return [speedMps * Math.cos(this.headingRad), speedMps * Math.sin(this.headingRad), upMps];
  }

  /** Whether it is above its pad, and every nearby vehicle below it is descending or on the ground. */
  isReadyToLand(heightM, sensors) {
    const isBlocked = sensors.nearby.some((other) => 2 - heightM < other.up_m && other.up_m < 0 && other.up_mps > -0.3);
    return sensors.phase === "return" && computeDistance(this.position, this.pad) < 1 && !isBlocked;
  }

  getOpenTargets() {
    return [...this.targets].filter(([track]) => !this.closedTracks.has(track));
  }

  /** Returns this vehicle's target or null. Every vehicle computes the same greedy assignment. */
  assignTarget(timeS) {
    const vehicles = new Map(this.teammates.entries().filter(([, last]) => timeS - last.timeS < TEAMMATE_TIMEOUT_S));
    vehicles.set(this.vehicleId, { point: this.position });
    let targets = this.getOpenTargets().map(([, point]) => point);
    while (targets.length) {
      const teams = targets.map((target) => this.chooseTeam(target, vehicles));
      const { target, members } = findCheapest(teams, (team) => team.totalM);
      if (members.some(({ id }) => id === this.vehicleId)) return target;
      targets = targets.filter((point) => point !== target);
      for (const { id } of members) vehicles.delete(id);
    }
    return null;
  }

  chooseTeam(target, vehicles) {
    const members = [...vehicles]
      .map(([id, { point }]) => ({ id, distanceM: computeDistance(point, target) }))
      .sort((first, second) => first.distanceM - second.distanceM)
      .slice(0, this.briefing.rules.team_size);
    return { target, members, totalM: members.reduce((sum, { distanceM }) => sum + distanceM, 0) };
  }

  recordVisit(position, timeS) {
    for (const cell of this.cells.filter(({ point }) => computeDistance(point, position) < VISIT_RADIUS_M)) {
      if (timeS - cell.lastVisitS > VISIT_GAP_S) cell.visitCount += 1;
      cell.lastVisitS = timeS;
    }
  }

  computeCellCost({ point, isOwn, visitCount }) {
    return (
      computeDistance(point, this.position) +
      TURN_COST_M * (1 - Math.cos(this.computeBearing(point) - this.headingRad)) +
      REVISIT_COST_M * visitCount +
      (isOwn ? 0 : TEAMMATE_CELL_COST_M)
    );
  }

  computeBearing([north, east]) {
    return Math.atan2(east - this.position[1], north - this.position[0]);
  }
}

/** Whether a nearby vehicle is descending, and has not yet passed this vehicle's layer. */
function isLandingInPath(vehicle) {
  return vehicle.up_mps < -0.5 && vehicle.up_m > -3;
}

function computeDistance(first, second) {
  return Math.hypot(first[0] - second[0], first[1] - second[1]);
}

function findCheapest(items, computeCost) {
  const costs = items.map(computeCost);
  return items[costs.indexOf(Math.min(...costs))];
}

/** Returns the centres of equal intervals of at most CELL_M that span `values`. */
function divideRange(values) {
  const low = Math.min(...values);
  const span = Math.max(...values) - low;
  const count = Math.ceil(span / CELL_M);
  return Array.from({ length: count }, (_, index) => low + ((index + 0.5) * span) / count);
}
