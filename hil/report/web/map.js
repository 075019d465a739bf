// The map. All styling is in SVG attributes and none in CSS, so that a downloaded copy is self-contained.

const DELIVERY_DISPLAY_S = 1;
const MAX_HIGHLIGHTED_DELIVERIES = 30;
const MAX_LABELLED_SITES = 40;
const ZOOM_STEP = 1.6;
const MAX_ZOOM = 200;
const MARGIN_PX = 12;
const LEGEND_HEIGHT_PX = 28;
const TITLE_HEIGHT_PX = 22;
const CHARACTER_WIDTH_PX = 5.5;
const MAX_SCALE_BAR_PX = 90;
const TEXT_COLOUR = "#1f2937";
const SUCCESS_COLOUR = "#009e73";
const FAILURE_COLOUR = "#d55e00";
const COVERAGE_COLOUR = "#d5e6f5";
const INTERVENTION_COLOUR = "#e69f00";
const SITE_STYLES = {
  hidden: { label: "undetected", fill: "white", stroke: "#6b7280" },
  open: { label: "open", fill: "#f5c242", stroke: "#8a6100" },
  done: { label: "done", fill: SUCCESS_COLOUR, stroke: "#00614a" },
  missed: { label: "missed", fill: FAILURE_COLOUR, stroke: "#7f2704" },
  fixed: { label: "site", fill: "#4b5563", stroke: TEXT_COLOUR },
};
const LINE_STYLES = {
  delivered: { stroke: SUCCESS_COLOUR, "stroke-width": 1.8 },
  relayed: { stroke: "#0072b2", "stroke-width": 1.8 },
  dropped: { stroke: FAILURE_COLOUR, "stroke-width": 1.8, "stroke-dasharray": "5 3" },
  fence: { stroke: "#6b7280", "stroke-width": 1, "stroke-dasharray": "7 4" },
};

const formatPoint = ([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`;

function createStroke(pathData, style) {
  return createSvg("path", { d: pathData, fill: "none", "stroke-linecap": "round", "stroke-linejoin": "round", ...style });
}

function createSiteMarker(x, y, state, radius) {
  const { fill, stroke } = SITE_STYLES[state] ?? SITE_STYLES.fixed;
  const diamond = `M${x} ${y - radius}l${radius} ${radius}l${-radius} ${radius}l${-radius} ${-radius}Z`;
  return createSvg("path", { d: diamond, fill, stroke });
}

/** Path data for one delivery between two pixel positions: an arrow, or if dropped, a shorter line to a cross. */
function buildDeliveryPath([senderX, senderY], [receiverX, receiverY], isDelivered) {
  const distance = Math.hypot(receiverX - senderX, receiverY - senderY) || 1;
  const unitX = (receiverX - senderX) / distance;
  const unitY = (receiverY - senderY) / distance;
  const length = isDelivered ? Math.max(distance - 12, 0) : 0.6 * distance;
  // An offset of 2 px to the right separates the two directions between a pair of vehicles.
  const toPoint = (along, across = 0) =>
    formatPoint([senderX + along * unitX - (across + 2) * unitY, senderY + along * unitY + (across + 2) * unitX]);
  const tip = isDelivered
    ? `M${toPoint(length - 7, 4)}L${toPoint(length)}L${toPoint(length - 7, -4)}`
    : `M${toPoint(length - 4, 4)}L${toPoint(length + 4, -4)}M${toPoint(length - 4, -4)}L${toPoint(length + 4, 4)}`;
  return { line: `M${toPoint(0)}L${toPoint(length)}`, tip };
}

/** Draws a Flight into the #map element, and handles zoom, pan and the layer checkboxes. */
class FlightMap {
  #flight;
  #element = getElement("map");
  #bounds; // [[south, north], [west, east]] of the airspace and the ground station, in metres.
  #zoom = 1;
  #panMetres = [0, 0];
  // The projection of the latest draw.
  #pixelsPerMetre;
  #centreMetres;
  #centrePixels;

  /**
   * @param {Flight} flight
   * @param {function(number)} onSelectVehicle Called with the 0-based vehicle that the user clicked.
   * @param {function()} onViewChange Called when the map needs to be redrawn.
   */
  constructor(flight, onSelectVehicle, onViewChange) {
    this.#flight = flight;
    const { airspace, station } = flight.config;
    const vertices = [...airspace.flat(), ...(station ? [station] : [])];
    this.#bounds = [0, 1].map((axis) => {
      const coordinates = vertices.map((vertex) => vertex[axis]);
      return [Math.min(...coordinates), Math.max(...coordinates)];
    });
    const applyZoom = (factor) => {
      this.#zoom = Math.min(Math.max(this.#zoom * factor, 1), MAX_ZOOM);
      if (this.#zoom === 1) this.#panMetres = [0, 0];
      onViewChange();
    };
    getElement("zoom-in").onclick = () => applyZoom(ZOOM_STEP);
    getElement("zoom-out").onclick = () => applyZoom(1 / ZOOM_STEP);
    getElement("save-map").onclick = () => {
      const { clientWidth: width, clientHeight: height } = this.#element;
      const copy = setAttributes(this.#element.cloneNode(true), { width, height });
      downloadSvg("map", new XMLSerializer().serializeToString(copy));
    };
    this.#element.onpointerdown = ({ target }) => {
      const vehicle = target.closest(".vehicle")?.dataset.vehicle;
      if (vehicle) onSelectVehicle(Number(vehicle));
    };
    this.#element.onpointermove = ({ buttons, movementX, movementY }) => {
      if (buttons !== 1) return;
      this.#panMetres[0] += movementY / this.#pixelsPerMetre;
      this.#panMetres[1] -= movementX / this.#pixelsPerMetre;
      onViewChange();
    };
    for (const checkbox of document.querySelectorAll("[data-layer]")) checkbox.onchange = onViewChange;
    for (const layer of ["relief", "shadow"]) getElement(`${layer}-toggle`).hidden = !flight.config[layer];
    new ResizeObserver(onViewChange).observe(this.#element);
  }

  /**
   * Replaces the content of the map.
   * @param {number} frame The frame to show, or -1 before the first has arrived.
   * @param {number} selectedVehicle 0-based.
   */
  drawFrame(frame, selectedVehicle) {
    const { clientWidth: width, clientHeight: height } = this.#element;
    const time = this.#flight.frames.time[frame] ?? 0;
    const { relief, shadow } = this.#flight.config;
    const siteKeyHeight = relief || shadow ? SITE_KEY_HEIGHT_PX : 0;
    const siteKeyTop = height - LEGEND_HEIGHT_PX - siteKeyHeight;
    this.#updateProjection(width, siteKeyTop - TITLE_HEIGHT_PX);
    const buildPath = (rings) => this.#buildPolygonPath(rings);
    const createLayer = (name, createChildren) => {
      const isVisible = frame >= 0 && (document.querySelector(`[data-layer=${name}]`)?.checked ?? true);
      return createSvg("g", { id: `map-${name}` }, ...(isVisible ? createChildren() : []));
    };
    setAttributes(this.#element, {
      viewBox: `0 0 ${width} ${height}`,
      "font-family": "Helvetica, Arial, sans-serif",
      "font-size": 11,
    });
    this.#element.replaceChildren(
      createSvg("rect", { width, height, fill: "white" }),
      createShadowHatch(),
      createLayer("relief", () => (relief ? createReliefBands(relief, buildPath) : [])),
      ...this.#createGround(),
      setAttributes(createLayer("coverage", () => this.#createCoverage(time)), { opacity: relief ? 0.6 : 1 }),
      createLayer("shadow", () => (shadow ? [createShadowRegion(shadow, buildPath)] : [])),
      createLayer("tracks", () => this.#createTracks(frame, selectedVehicle)),
      createLayer("goals", () => this.#createGoals(frame, time)),
      createLayer("sites", () => this.#createSites(time)),
      createLayer("tokens", () => this.#createDeliveries(frame, time, selectedVehicle)),
      ...this.#createStation(),
      createLayer("vehicles", () => this.#createVehicles(frame, time, selectedVehicle)),
      ...(siteKeyHeight ? [createSiteKey(this.#flight.config, width, siteKeyTop)] : []),
      this.#createLegend(width, height - LEGEND_HEIGHT_PX),
      this.#createTitleBar(width, time),
    );
  }

  #updateProjection(width, height) {
    const [[south, north], [west, east]] = this.#bounds;
    const fittedScale = Math.min((width - 2 * MARGIN_PX) / (east - west), (height - 2 * MARGIN_PX) / (north - south));
    this.#pixelsPerMetre = this.#zoom * fittedScale;
    this.#centreMetres = [(south + north) / 2 + this.#panMetres[0], (west + east) / 2 + this.#panMetres[1]];
    this.#centrePixels = [width / 2, TITLE_HEIGHT_PX + height / 2];
  }

  #toPixels([north, east]) {
    return [
      this.#centrePixels[0] + (east - this.#centreMetres[1]) * this.#pixelsPerMetre,
      this.#centrePixels[1] - (north - this.#centreMetres[0]) * this.#pixelsPerMetre,
    ];
  }

  #buildLinePath(positions) {
    return "M" + positions.map((position) => formatPoint(this.#toPixels(position))).join("L");
  }

  #buildPolygonPath(rings) {
    return rings.map((ring) => this.#buildLinePath(ring) + "Z").join("");
  }

  #createGround() {
    const { ground, airspace, noFly, relief } = this.#flight.config;
    const groundPath = this.#buildPolygonPath(ground);
    const groundStyle = relief ? { fill: "none", stroke: "#6b7280" } : { fill: "#f4f3ee", stroke: "#c9c6b8" };
    const createZone = (ring) =>
      createSvg("path", { d: this.#buildPolygonPath([ring]), fill: "#f9dcd3" }, createSvg("title", {}, "no-fly zone"));
    return [
      createSvg("clipPath", { id: "ground" }, createSvg("path", { d: groundPath, "clip-rule": "evenodd" })),
      createSvg("path", { d: groundPath, ...groundStyle, "fill-rule": "evenodd" }),
      ...noFly.map(createZone),
      createStroke(this.#buildPolygonPath(airspace), LINE_STYLES.fence),
    ];
  }

  /** The sensor swath of each vehicle during the task. */
  #createCoverage(time) {
    const flight = this.#flight;
    if (!("task" in flight.phases)) return [];
    const firstFrame = Math.max(findTimeIndex(flight.frames.time, flight.taskStart), 0);
    const style = {
      stroke: COVERAGE_COLOUR,
      "stroke-width": 2 * flight.config.sensorRadius * this.#pixelsPerMetre,
      "clip-path": "url(#ground)",
    };
    return flight.vehicles.flatMap((vehicle) => {
      const lastFrame = findTimeIndex(flight.frames.time, Math.min(time, flight.taskEnd, flight.getDropoutTime(vehicle)));
      const positions = lastFrame >= firstFrame ? flight.getPath(vehicle, firstFrame, lastFrame) : [];
      return positions.length ? [createStroke(this.#buildLinePath(positions), style)] : [];
    });
  }

  #createTracks(frame, selectedVehicle) {
    const flight = this.#flight;
    const unselectedOpacity = flight.vehicles.length > 8 ? 0.2 : 0.55;
    return flight.vehicles.flatMap((vehicle) => {
      const positions = flight.getPath(vehicle, 0, frame);
      if (!positions.length) return [];
      const isSelected = vehicle === selectedVehicle;
      return createStroke(this.#buildLinePath(positions), {
        stroke: getVehicleColour(vehicle),
        "stroke-width": isSelected ? 1.8 : 1.1,
        "stroke-opacity": isSelected ? 0.95 : unselectedOpacity,
      });
    });
  }

  #createGoals(frame, time) {
    const flight = this.#flight;
    const goals = flight.decisions.goals[flight.findDecision(time)] ?? [];
    return goals.flatMap((goal, vehicle) => {
      const position = flight.frames.positions[frame][vehicle];
      if (goal.includes(null) || position.includes(null) || flight.getDropoutTime(vehicle) <= time) return [];
      const [cx, cy] = this.#toPixels(goal);
      const stroke = getVehicleColour(vehicle);
      return [
        createStroke(this.#buildLinePath([position, goal]), { stroke, "stroke-dasharray": "1 4", "stroke-width": 1.5 }),
        createSvg("circle", { cx, cy, r: 3, fill: "white", stroke }, createSvg("title", {}, `goal of vehicle ${vehicle + 1}`)),
      ];
    });
  }

  #createSites(time) {
    const sites = this.#flight.getSites(time);
    const occupiedBoxes = sites.map((site) => {
      const [x, y] = this.#toPixels(site.position);
      return { left: x - 6, right: x + 6, y };
    });
    const isFree = (box) =>
      !occupiedBoxes.some((other) => Math.abs(other.y - box.y) < 11 && other.left < box.right && other.right > box.left);
    return sites.map(({ id, kind, position, state }) => {
      const [x, y] = this.#toPixels(position);
      const name = `${kind} ${id}`;
      const isMinor = ["decoy", "turn"].includes(kind);
      const tooltip = createSvg("title", {}, `${name}: ${state}`);
      const group = createSvg("g", { class: `site ${state}` }, tooltip, createSiteMarker(x, y, state, isMinor ? 4 : 6));
      if (sites.length > MAX_LABELLED_SITES || kind === "turn") return group;
      // The label goes to the right of the marker, or else to its left. It is omitted if both would overlap something.
      const width = CHARACTER_WIDTH_PX * name.length;
      const labelBox = [x + 9, x - 9 - width].map((left) => ({ left, right: left + width, y })).find(isFree);
      if (labelBox) {
        occupiedBoxes.push(labelBox);
        group.append(createSvg("text", { x: labelBox.left, y: y + 4, fill: isMinor ? "#6b7280" : TEXT_COLOUR }, name));
      }
      return group;
    });
  }

  /** The deliveries or hops that ended in the last second. If there are many, those to unselected vehicles are dimmed. */
  #createDeliveries(frame, time, selectedVehicle) {
    const flight = this.#flight;
    const positions = [...flight.frames.positions[frame], flight.config.station ?? [null]];
    const deliveries = flight.listTransmissions(time - DELIVERY_DISPLAY_S + 1e-3, time);
    // Deliveries of the same style share one path element, which keeps the DOM small for large swarms.
    const groups = new Map();
    for (const { sender, receiver, outcome: className } of deliveries) {
      const senderPosition = positions[sender];
      const receiverPosition = positions[receiver];
      if (senderPosition.includes(null) || receiverPosition.includes(null)) continue;
      const isDelivered = className !== "dropped";
      const isDimmed = deliveries.length > MAX_HIGHLIGHTED_DELIVERIES && receiver !== selectedVehicle && receiver < flight.vehicles.length;
      const key = `${className} ${isDimmed}`;
      if (!groups.has(key)) groups.set(key, { className, isDimmed, lines: "", tips: "", count: 0 });
      const { line, tip } = buildDeliveryPath(this.#toPixels(senderPosition), this.#toPixels(receiverPosition), isDelivered);
      const group = groups.get(key);
      group.lines += line;
      group.tips += tip;
      group.count++;
    }
    return [...groups.values()].map(({ className, isDimmed, lines, tips, count }) => {
      const style = LINE_STYLES[className];
      const strokes = isDimmed
        ? [createStroke(lines, { ...style, "stroke-width": 0.5, "stroke-opacity": 0.18 })]
        : [createStroke(lines, style), createStroke(tips, { ...style, "stroke-dasharray": "none" })];
      return createSvg("g", { class: className, "data-count": count }, ...strokes);
    });
  }

  #createStation() {
    const { station } = this.#flight.config;
    if (!station) return [];
    const [x, y] = this.#toPixels(station);
    const marker = createSvg("path", { d: `M${x} ${y - 8}l7 13h-14Z`, fill: TEXT_COLOUR, stroke: "white" });
    const label = createSvg("text", { x: x + 11, y: y + 4, fill: TEXT_COLOUR }, "ground station");
    return [createSvg("g", { id: "map-station" }, marker, label)];
  }

  #createVehicles(frame, time, selectedVehicle) {
    const flight = this.#flight;
    const drawOrder = [...flight.vehicles.filter((vehicle) => vehicle !== selectedVehicle), selectedVehicle];
    return drawOrder.flatMap((vehicle) => {
      const position = flight.frames.positions[frame][vehicle];
      if (position[0] === null) return [];
      const [cx, cy] = this.#toPixels(position);
      const hasDroppedOut = flight.getDropoutTime(vehicle) <= time;
      const fill = hasDroppedOut ? "white" : getVehicleColour(vehicle);
      const foreground = hasDroppedOut ? FAILURE_COLOUR : "white";
      const createRing = (r, stroke) => createSvg("circle", { cx, cy, r, fill: "none", stroke, "stroke-width": 2 });
      const group = createSvg("g", { class: "vehicle", "data-vehicle": vehicle });
      if (vehicle === selectedVehicle) group.append(createRing(12, getVehicleColour(vehicle)));
      if (flight.frames.interventions[frame][vehicle]) group.append(createRing(15, INTERVENTION_COLOUR));
      group.append(
        createSvg("circle", { cx, cy, r: 9, fill, stroke: foreground, "stroke-width": 1.5 }),
        createSvg("text", { x: cx, y: cy + 4, "text-anchor": "middle", "font-weight": "bold", fill: foreground }, `${vehicle + 1}`),
      );
      return group;
    });
  }

  #createLegend(width, top) {
    const legend = createSvg("g", {}, createSvg("rect", { y: top, width, height: LEGEND_HEIGHT_PX, fill: "white" }));
    const y = top + LEGEND_HEIGHT_PX / 2;
    let x = 8;
    const addEntry = (label, symbol) => {
      legend.append(symbol, createSvg("text", { x: x + 21, y: y + 4, fill: TEXT_COLOUR }, label));
      x += 32 + CHARACTER_WIDTH_PX * label.length;
    };
    for (const [label, style] of Object.entries(LINE_STYLES)) {
      if (label !== "relayed" || this.#flight.hops.time.length) addEntry(label, createStroke(`M${x} ${y}h16`, style));
    }
    addEntry("covered", createSvg("rect", { x, y: y - 5, width: 16, height: 10, fill: COVERAGE_COLOUR }));
    for (const [state, { label }] of Object.entries(SITE_STYLES)) {
      if (this.#flight.sites.some((site) => site.state === state)) addEntry(label, createSiteMarker(x + 10, y, state, 5));
    }
    return legend;
  }

  /** The task time, the active swarm-wide events, the scale bar and the north arrow. */
  #createTitleBar(width, time) {
    const flight = this.#flight;
    const swarmEvents = time < flight.taskEnd ? flight.getActiveEvents(time).filter((event) => !event.vehicle) : [];
    const eventText = createSvg("tspan", { dx: 10, fill: "#a32a16" }, swarmEvents.map((event) => event.text).join(", "));
    // The scale bar is the longest of 1, 2 or 5 times a power of ten that fits.
    const powerOfTen = 10 ** Math.floor(Math.log10(MAX_SCALE_BAR_PX / this.#pixelsPerMetre));
    const barMetres = powerOfTen * [5, 2, 1].find((step) => step * powerOfTen * this.#pixelsPerMetre <= MAX_SCALE_BAR_PX);
    const barPixels = barMetres * this.#pixelsPerMetre;
    const barRight = width - 42;
    const y = TITLE_HEIGHT_PX - 4;
    return createSvg(
      "g",
      { fill: TEXT_COLOUR },
      createSvg("rect", { width, height: TITLE_HEIGHT_PX, fill: "white" }),
      createSvg("text", { x: 8, y }, flight.formatTaskTime(time), eventText),
      createSvg("text", { x: barRight - barPixels - 6, y, "text-anchor": "end" }, `${Number(barMetres.toPrecision(1))} m`),
      createStroke(`M${barRight} ${y - 6}v5h${-barPixels}v-5`, { stroke: TEXT_COLOUR }),
      createSvg("text", { x: width - 8, y, "text-anchor": "end" }, "N ↑"),
    );
  }
}
