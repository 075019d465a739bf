"""Where one vehicle flies in `rescue`, without I/O. Points are (north, east) in metres, in the briefing's frame."""

import math

CELL_M = 25
VISIT_RADIUS_M = 12
VISIT_GAP_S = 10  # Reports of one cell that are closer in time count as one visit.
REVISIT_COST_M = 200
TURN_COST_M = 20
TEAMMATE_CELL_COST_M = 100
TEAMMATE_TIMEOUT_S = 5
POSITION_GAIN = 0.7  # 1/s.
CLIMB_MPS = 3


class Planner:
    """Searches a grid of cells, and sends the nearest vehicles to each target that the team has sighted."""

    def __init__(self, briefing):
        self.briefing = briefing
        self.vehicle_id = briefing["vehicle_id"]
        self.pad = briefing["pad"]["north_m"], briefing["pad"]["east_m"]
        self.position = self.pad
        self.heading_rad = 0
        self.targets = {}  # Positions, by track.
        self.closed_tracks = set()
        self.teammates = {}  # The time and the position of the last message, by vehicle id.
        corners = [corner for polygon in briefing["area"] for corner in polygon[0]]
        norths, easts = (divide_range(min(values), max(values)) for values in zip(*corners, strict=True))
        cells = [(north, east) for east in easts for north in norths]
        cells_per_vehicle = len(cells) / (len(briefing["teammates"]) + 1)
        self.own_cells = {cell for index, cell in enumerate(cells) if index // cells_per_vehicle + 1 == self.vehicle_id}
        self.visits = dict.fromkeys(cells, (0, -math.inf))  # The count, and the time of the last one.

    def add_sightings(self, sightings):
        for sighting in sightings:
            self.targets[sighting["track"]] = round(sighting["north_m"]), round(sighting["east_m"])
            if sighting["status"] == "closed":
                self.closed_tracks.add(sighting["track"])

    def build_message(self):
        """Each message repeats all that the vehicle knows of targets, so a lost one needs no retry."""
        return {
            "id": self.vehicle_id,
            "position": [round(coordinate) for coordinate in self.position],
            "open": [[track, *point] for track, point in self.targets.items() if track not in self.closed_tracks],
            "closed": sorted(self.closed_tracks),
        }

    def receive_message(self, message, time_s):
        self.teammates[message["id"]] = time_s, message["position"]
        self.record_visit(message["position"], time_s)
        self.closed_tracks.update(message["closed"])
        for track, north, east in message["open"]:
            self.targets.setdefault(track, (north, east))

    def compute_velocity(self, position, height_m, sensors):
        """Return north, east and up in m/s. `height_m` is above the pad."""
        self.position = position
        climb_m = self.briefing["altitude_layer_m"] - height_m
        up_mps = min(POSITION_GAIN * climb_m, CLIMB_MPS)
        if climb_m > 1 or any(is_landing_in_path(vehicle) for vehicle in sensors["nearby"]):
            return 0, 0, up_mps
        goal = self.pad
        gain = POSITION_GAIN
        if sensors["phase"] == "task":
            self.record_visit(position, sensors["task_time_s"])
            goal = self.assign_target(sensors["task_time_s"])
            if goal is None:
                goal = min(self.visits, key=self.compute_cell_cost)
                gain = 10 * POSITION_GAIN  # A cell is crossed at top speed.
        self.heading_rad = self.compute_bearing(goal)
        speed_mps = min(gain * math.dist(goal, position), self.briefing["top_speed_mps"])
        return speed_mps * math.cos(self.heading_rad), speed_mps * math.sin(self.heading_rad), up_mps

    def is_ready_to_land(self, height_m, sensors):
        """Whether it is above its pad, and every nearby vehicle below it is descending or on the ground."""
        is_blocked = any(2 - height_m < other["up_m"] < 0 and other["up_mps"] > -0.3 for other in sensors["nearby"])
        return sensors["phase"] == "return" and math.dist(self.position, self.pad) < 1 and not is_blocked

    def assign_target(self, time_s):
        """Return this vehicle's target or None. Every vehicle computes the same greedy assignment."""
        vehicles = {key: point for key, (at_s, point) in self.teammates.items() if time_s - at_s < TEAMMATE_TIMEOUT_S}
        vehicles[self.vehicle_id] = self.position
        targets = [point for track, point in self.targets.items() if track not in self.closed_tracks]
        while targets:
            _, team_ids, target = min(self.choose_team(target, vehicles) for target in targets)
            if self.vehicle_id in team_ids:
                return target
            targets.remove(target)
            vehicles = {key: point for key, point in vehicles.items() if key not in team_ids}
        return None

    def choose_team(self, target, vehicles):
        """Return the total distance of the nearest team, its vehicle ids, and `target`."""
        team_ids = sorted(vehicles, key=lambda key: math.dist(vehicles[key], target))
        team_ids = team_ids[: self.briefing["rules"]["team_size"]]
        return sum(math.dist(vehicles[key], target) for key in team_ids), team_ids, target

    def record_visit(self, position, time_s):
        for cell, (count, last_time_s) in self.visits.items():
            if math.dist(cell, position) < VISIT_RADIUS_M:
                self.visits[cell] = count + (time_s - last_time_s > VISIT_GAP_S), time_s

    def compute_cell_cost(self, cell):
        return (
            math.dist(cell, self.position)
            + TURN_COST_M * (1 - math.cos(self.compute_bearing(cell) - self.heading_rad))
            + REVISIT_COST_M * self.visits[cell][0]
            + TEAMMATE_CELL_COST_M * (cell not in self.own_cells)
        )

    def compute_bearing(self, point):
        return math.atan2(point[1] - self.position[1], point[0] - self.position[0])


def is_landing_in_path(vehicle):
    """Whether a nearby vehicle is descending, and has not yet passed this vehicle's layer."""
    return vehicle["up_mps"] < -0.5 and vehicle["up_m"] > -3


def divide_range(low, high):
    """Return the centres of equal intervals of at most CELL_M."""
    count = math.ceil((high - low) / CELL_M)
    return [low + (index + 0.5) * (high - low) / count for index in range(count)]
