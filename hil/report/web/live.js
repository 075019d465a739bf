// Entry point of the live page: polls the server for updates, and posts the operator's overrides.

const POLL_INTERVAL_MS = 200;
const player = new Player(new Flight((await readPageData()).config));
let transmitOverrides = [];
let batchCount = 0;

function showMessage(text) {
  getElement("message").textContent = text;
  getElement("message").hidden = false;
}

function showVerdict(text, className = "") {
  getElement("verdict").textContent = text;
  getElement("verdict").className = `verdict ${className}`;
}

/** Sets a select element only if the server's `value` or its `vehicle` has changed, since the menu may be open. */
function updateSelect(id, value, vehicle = "") {
  const select = getElement(id);
  const state = `${value}:${vehicle}`;
  if (select.dataset.state !== state) select.value = value;
  select.dataset.state = state;
}

/** Posts `{link}` or `{vehicle, voice}`, and shows the reason if the server does not accept it. */
async function postOverride(override) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(override) };
  const response = await fetch("override", request).catch(() => null);
  if (!response?.ok) showMessage(`The override was not applied: ${response ? await response.text() : "the run has exited"}`);
}

/** Fetches and shows the updates since the last call. Resolves to whether the run is still in progress. */
async function pollUpdates() {
  const updates = await fetch(`updates?after=${batchCount}`).then((response) => response.json()).catch(() => null);
  if (!updates) {
    showVerdict("stopped", "invalid");
    showMessage("The connection to the run is lost. See its terminal output and its directory for the result.");
    return false;
  }
  batchCount += updates.batches.length;
  for (const batch of updates.batches) player.addBatch(batch);
  transmitOverrides = updates.voices;
  updateSelect("link", updates.link);
  for (const [name, value] of Object.entries(updates.measures)) {
    const tile = getElement(name);
    if (tile && value !== null) tile.textContent = name === "score" ? value.toFixed(2) : value.toLocaleString("en");
  }
  if (updates.result) {
    showVerdict(updates.result.verdict, updates.result.verdict);
    showMessage(updates.result.text);
  } else if (batchCount) {
    showVerdict("live");
  }
  const controls = getElement("controls");
  controls.disabled = "return" in player.flight.phases || updates.disabledReason !== "";
  if (updates.disabledReason) controls.querySelector("p").textContent = `The backend ${updates.disabledReason}.`;
  player.requestRedraw();
  return !updates.result;
}

getElement("link").onchange = ({ target }) => postOverride({ link: target.value });
getElement("transmit-override").onchange = ({ target }) =>
  postOverride({ vehicle: player.selectedVehicle + 1, voice: target.value });
player.onDraw = () => {
  const vehicle = player.selectedVehicle;
  getElement("override-vehicle").textContent = vehicle + 1;
  updateSelect("transmit-override", transmitOverrides[vehicle] ?? "policy", vehicle);
};

document.body.dataset.ready = true;
while (await pollUpdates()) await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
getElement("controls").disabled = true;
