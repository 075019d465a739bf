// The panel beside the map: the selected vehicle's state and inbox, and the latest tokens of all vehicles.

const MAX_LOGGED_TOKENS = 12;
const MAX_LISTED_RECEIVERS = 6;
const LOG_LOOKBACK_S = 2;

const createCell = (...children) => createHtml("td", {}, ...children);
const createTokenCell = (text) => createHtml("td", { class: "token-values", title: text }, text);
const createRow = (...cells) => createHtml("tr", {}, ...cells);
const createHeaderRow = (...titles) => createRow(...titles.map((title) => createHtml("th", {}, title)));
const createPlaceholderRow = (text) => createRow(createHtml("td", { class: "muted" }, text));
const createVehicleLabel = (vehicle) => createHtml("b", { style: `color: ${getVehicleColour(vehicle)}` }, `${vehicle + 1}`);
const createTag = (className, text, title) => createHtml("span", { class: `tag ${className}`, title }, text);

function describeVehicle(flight, frame, vehicle) {
  const time = flight.frames.time[frame];
  const decision = flight.findDecision(time);
  const height = flight.frames.positions[frame][vehicle][2];
  const parts = [height === null ? "position unknown" : `${Math.max(height, 0).toFixed(0)} m up`];
  if (decision >= 0) {
    const { tokens, transmitProbabilities, goals } = flight.decisions;
    const hasTransmitted = vehicle in tokens[decision];
    const probability = transmitProbabilities[decision][vehicle];
    let transmission = hasTransmitted ? "transmitted" : "did not transmit";
    // A policy that reports no probability is recorded with its transmit flag, as 0 or 1.
    if (probability !== null && probability !== Number(hasTransmitted)) transmission += ` (probability ${probability})`;
    parts.push(transmission);
    const goal = goals[decision][vehicle];
    parts.push(goal.includes(null) ? "no goal" : `goal ${goal[0].toFixed(0)} N, ${goal[1].toFixed(0)} E`);
  }
  for (const [bit, name] of flight.config.interventionNames) {
    if (flight.frames.interventions[frame][vehicle] & bit) parts.push(`safety filter: ${name}`);
  }
  for (const event of flight.getActiveEvents(time)) {
    if (event.vehicle === vehicle + 1) parts.push(event.text);
  }
  return parts.join(" · ");
}

function createInboxRows(flight, decision, vehicle) {
  if (flight.messageTexts) return [createPlaceholderRow("An agent program keeps its own state.")];
  if (decision < 0) return [createPlaceholderRow("The policy runs only during the task.")];
  const ages = flight.decisions.ages[decision][vehicle];
  const attention = flight.decisions.attention[decision][vehicle];
  const senders = flight.vehicles.filter((sender) => ages[sender] >= 0);
  if (!senders.length) return [createPlaceholderRow("The inbox is empty.")];
  senders.sort((first, second) => attention[second] - attention[first]);
  const hasAttention = attention.some(Boolean);
  const rows = senders.map((sender) => {
    const ageSeconds = ages[sender] * flight.config.decisionSeconds;
    const sourceDecision = flight.findDecision(flight.decisions.time[decision] - ageSeconds);
    const bar = createHtml("span", { class: "attention-bar", style: `width: ${0.6 * Math.min(attention[sender], 100)}px` });
    return createRow(
      createCell(createVehicleLabel(sender)),
      createCell(`${ageSeconds.toFixed(1)} s`),
      hasAttention ? createCell(bar, `${attention[sender]}%`) : createCell("–"),
      createTokenCell(flight.formatToken(sourceDecision, sender)),
    );
  });
  return [createHeaderRow("Sender", "Age", "Attention", "Token as sent"), ...rows];
}

/** One tag for each receiver of a token. Past MAX_LISTED_RECEIVERS, all but the selected vehicle are only counted. */
function createDeliveryStatusTags(flight, deliveries, selectedVehicle) {
  const { receiver, status, delayMs, corrupted } = flight.deliveries;
  const createReceiverTag = (delivery) => {
    const vehicleId = receiver[delivery] + 1;
    if (status[delivery] !== DELIVERED) return createTag("fail", `✕ ${vehicleId}`, flight.config.statusNames[status[delivery]]);
    if (corrupted[delivery]) return createTag("invalid", `? ${vehicleId}`, "corrupted");
    return createTag("pass", `${vehicleId}`, `after ${delayMs[delivery]} ms`);
  };
  const sorted = deliveries.toSorted((first, second) => receiver[first] - receiver[second]);
  if (sorted.length <= MAX_LISTED_RECEIVERS) return sorted.map(createReceiverTag);

  const tags = sorted.filter((delivery) => receiver[delivery] === selectedVehicle).map(createReceiverTag);
  const others = sorted.filter((delivery) => receiver[delivery] !== selectedVehicle);
  for (const [className, label, isDelivered] of [["pass", "delivered", true], ["fail", "dropped", false]]) {
    const vehicleIds = others
      .filter((delivery) => (status[delivery] === DELIVERED) === isDelivered)
      .map((delivery) => receiver[delivery] + 1);
    if (vehicleIds.length) tags.push(createTag(className, `${vehicleIds.length} ${label}`, vehicleIds.join(", ")));
  }
  return tags;
}

function createTokenLogRows(flight, time, selectedVehicle) {
  const { sender, sent } = flight.deliveries;
  const deliveriesByToken = new Map();
  let lookbackSeconds = 0;
  for (const deliveries of flight.iterateDeliveries(0, time)) {
    for (const delivery of deliveries) {
      const key = `${sent[delivery]} ${sender[delivery]}`;
      if (!deliveriesByToken.has(key)) deliveriesByToken.set(key, []);
      deliveriesByToken.get(key).push(delivery);
    }
    // One token's deliveries end at different times, so the search continues briefly once the log is full.
    if (deliveriesByToken.size >= MAX_LOGGED_TOKENS) lookbackSeconds++;
    if (lookbackSeconds > LOG_LOOKBACK_S) break;
  }
  if (!deliveriesByToken.size) return [createPlaceholderRow("None so far.")];
  const newestFirst = [...deliveriesByToken.values()].sort(
    ([first], [second]) => sent[second] - sent[first] || sender[first] - sender[second],
  );
  const rows = newestFirst.slice(0, MAX_LOGGED_TOKENS).map((deliveries) => {
    const tokenSender = sender[deliveries[0]];
    const sendTime = sent[deliveries[0]];
    return createRow(
      createCell(flight.formatTaskTime(sendTime)),
      createCell(createVehicleLabel(tokenSender)),
      createCell(...createDeliveryStatusTags(flight, deliveries, selectedVehicle)),
      createTokenCell(
        flight.messageTexts?.get(`${sendTime} ${tokenSender}`) ?? flight.formatToken(flight.findDecision(sendTime), tokenSender),
      ),
    );
  });
  return [createHeaderRow("Sent", "From", "To", "Token"), ...rows];
}

/**
 * Redraws the panel.
 * @param {Flight} flight
 * @param {number} frame The frame to show, or -1 before the first has arrived.
 * @param {number} selectedVehicle 0-based.
 */
function drawInspector(flight, frame, selectedVehicle) {
  for (const [vehicle, button] of [...getElement("vehicles").children].entries()) {
    button.setAttribute("aria-pressed", vehicle === selectedVehicle);
  }
  getElement("vehicle-title").textContent = `Vehicle ${selectedVehicle + 1}`;
  if (frame < 0) return;
  const time = flight.frames.time[frame];
  getElement("vehicle-state").textContent = describeVehicle(flight, frame, selectedVehicle);
  getElement("inbox").replaceChildren(...createInboxRows(flight, flight.findDecision(time), selectedVehicle));
  getElement("token-log").replaceChildren(...createTokenLogRows(flight, time, selectedVehicle));
}
