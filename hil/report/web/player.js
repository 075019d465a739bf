// Playback controls. The player holds the current frame and vehicle, and redraws the map and the inspector.

class Player {
  /** The displayed frame, or -1 before the first has arrived. */
  frame = -1;
  /** 0-based. */
  selectedVehicle = 0;
  /** Called after each redraw. */
  onDraw = () => {};
  #animationRequest = null; // Null while paused.
  #isRedrawPending = false;

  /** @param {Flight} flight */
  constructor(flight) {
    this.flight = flight;
    this.map = new FlightMap(flight, (vehicle) => this.selectVehicle(vehicle), () => this.requestRedraw());
    for (const vehicle of flight.vehicles) {
      const attributes = { style: `--colour: ${getVehicleColour(vehicle)}`, title: `Vehicle ${vehicle + 1}` };
      const button = createHtml("button", attributes, `${vehicle + 1}`);
      button.onclick = () => this.selectVehicle(vehicle);
      getElement("vehicles").append(button);
    }
    getElement("time").oninput = ({ target }) => this.#seekToFrame(target.valueAsNumber);
    getElement("play").onclick = () => {
      if (this.#animationRequest === null) this.#startPlayback();
      else this.#stopPlayback();
    };
    getElement("previous").onclick = () => this.#seekToAdjacentDelivery(-1);
    getElement("next").onclick = () => this.#seekToAdjacentDelivery(1);
  }

  /** Seconds since the take-off began, at the displayed frame. */
  get time() {
    return this.flight.frames.time[this.frame] ?? 0;
  }

  get lastFrame() {
    return this.flight.frames.time.length - 1;
  }

  /** Appends `batch` to the flight. If the last frame was displayed, the player moves to the new last frame. */
  addBatch(batch) {
    const wasAtLastFrame = this.frame === this.lastFrame;
    this.flight.addBatch(batch);
    if (wasAtLastFrame) this.frame = this.lastFrame;
    this.requestRedraw();
  }

  /** Highlights the 0-based `vehicle` on the map, and shows it in the inspector. */
  selectVehicle(vehicle) {
    this.selectedVehicle = vehicle;
    this.requestRedraw();
  }

  /** Pauses at `taskTime`, in seconds since the task began. */
  seekToTaskTime(taskTime) {
    this.#seekToFrame(findTimeIndex(this.flight.frames.time, taskTime + this.flight.taskStart));
  }

  /** Schedules a redraw. Several requests within one animation frame cause a single one. */
  requestRedraw() {
    if (this.#isRedrawPending) return;
    this.#isRedrawPending = true;
    requestAnimationFrame(() => {
      this.#isRedrawPending = false;
      this.map.drawFrame(this.frame, this.selectedVehicle);
      drawInspector(this.flight, this.frame, this.selectedVehicle);
      getElement("time").max = Math.max(this.lastFrame, 0);
      getElement("time").value = this.frame;
      getElement("clock").textContent = `${this.flight.getPhase(this.time)} ${this.flight.formatTaskTime(this.time)}`;
      this.onDraw();
    });
  }

  #seekToFrame(frame) {
    this.#stopPlayback();
    this.frame = Math.min(Math.max(frame, 0), this.lastFrame);
    this.requestRedraw();
  }

  /** Pauses at the first frame that shows the next (`direction` 1) or previous (-1) delivery. */
  #seekToAdjacentDelivery(direction) {
    const endTime = this.flight.findAdjacentDeliveryTime(this.time, direction);
    if (endTime !== null) this.#seekToFrame(findTimeIndex(this.flight.frames.time, endTime - 1e-4) + 1);
  }

  #startPlayback() {
    getElement("play").textContent = "Pause";
    let time = this.frame === this.lastFrame ? 0 : this.time;
    let previousMs = performance.now();
    const advanceFrame = () => {
      const nowMs = performance.now();
      time += (Number(getElement("rate").value) * (nowMs - previousMs)) / 1000;
      previousMs = nowMs;
      this.frame = findTimeIndex(this.flight.frames.time, time);
      this.requestRedraw();
      if (this.frame === this.lastFrame) this.#stopPlayback();
      else this.#animationRequest = requestAnimationFrame(advanceFrame);
    };
    advanceFrame();
  }

  #stopPlayback() {
    cancelAnimationFrame(this.#animationRequest);
    this.#animationRequest = null;
    getElement("play").textContent = "Play";
  }
}
