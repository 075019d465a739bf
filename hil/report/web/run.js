// Entry point of a run's page. Clicking a plot or a key event seeks the player.

/** Returns the viewport rectangle inside a plot's axes, which is that of plotly's drag layer. */
function getPlotArea(plot) {
  return plot.querySelector(".nsewdrag").getBoundingClientRect();
}

function moveCursor(cursor, plot, taskTime) {
  const [startTime, endTime] = plot.layout.xaxis.range;
  const fraction = (taskTime - startTime) / (endTime - startTime);
  const area = getPlotArea(plot);
  const container = plot.getBoundingClientRect();
  cursor.style.left = `${area.left - container.left + fraction * area.width}px`;
  cursor.style.top = `${area.top - container.top}px`;
  cursor.style.height = `${area.height}px`;
  cursor.hidden = fraction < 0 || fraction > 1;
}

/** Gives each of the `timelines` plots a cursor at the player's time, seeking by click, and a shared zoom. */
function synchronizeTimelines(player, timelines) {
  const cursors = timelines.map((plot) => plot.appendChild(createHtml("div", { class: "cursor" })));
  player.onDraw = () => {
    timelines.forEach((plot, index) => moveCursor(cursors[index], plot, player.time - player.flight.taskStart));
  };
  for (const plot of timelines) {
    plot.addEventListener("click", ({ clientX }) => {
      const [startTime, endTime] = plot.layout.xaxis.range;
      const area = getPlotArea(plot);
      const fraction = (clientX - area.left) / area.width;
      if (fraction >= 0 && fraction <= 1) player.seekToTaskTime(startTime + fraction * (endTime - startTime));
    });
    plot.on("plotly_relayout", () => {
      const { range } = plot.layout.xaxis;
      for (const other of timelines) {
        if (`${other.layout.xaxis.range}` !== `${range}`) Plotly.update(other, {}, { "xaxis.range": [...range] });
      }
      player.requestRedraw();
    });
  }
}

/** Draws the page from the data of `render_run_page`, paused at the last tick of the task. */
async function showRun({ config, batch, figures, messages }) {
  const player = new Player(new Flight(config));
  if (messages) player.flight.setMessages(messages);
  player.addBatch(batch);
  player.seekToTaskTime(player.flight.taskEnd - player.flight.taskStart - TICK_S);
  // `vehicleId` is 1-based, and 0 keeps the selection.
  const showOnMap = (taskTime, vehicleId) => {
    player.seekToTaskTime(taskTime);
    if (vehicleId) player.selectVehicle(vehicleId - 1);
    document.querySelector(".flight").scrollIntoView({ block: "nearest" });
  };
  for (const button of document.querySelectorAll(".key-event")) {
    button.onclick = () => showOnMap(Number(button.dataset.time), Number(button.dataset.vehicle));
  }
  const plots = await drawPlots(figures);
  plots.get("tokens")?.on("plotly_click", ({ points }) => showOnMap(...points[0].customdata));
  synchronizeTimelines(player, [...document.querySelectorAll(".timelines .plot")]);
  player.requestRedraw();
}

if (getElement("map")) await showRun(await readPageData());
document.body.dataset.ready = true;
