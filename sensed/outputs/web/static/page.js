// Follows the centre's event stream while the page is visible, and shows what it says.

import { byId, count, length, make, megahertz, percent, signed } from "./format.js";
import { refreshHeat } from "./heat.js";
import { Lane, colour, spanSeconds } from "./lane.js";

const SILENCE_MS = 4000; // a status comes about twice a second
const LISTED_EVENTS = 12;
const MINOR_FAULTS = ["spur", "clock", "floor_step", "outside_signal"];

const lanes = new Map();
let events = [];
let source, watchdog, shownReceivers, listDue, heatDue = 0, drawnAt = 0;

function connect() {
  disconnect();
  if (document.hidden) return; // so that the centre paints for nobody
  source = new EventSource("api/stream?types=status,state,event,waterfall&recent=100");
  source.onopen = () => {
    events = [];
    for (const lane of lanes.values()) lane.events = [];
    listDue = true;
    heatDue = 0;
  };
  source.onmessage = ({ data }) => {
    reconnectIn(SILENCE_MS);
    const record = JSON.parse(data);
    handlers[record.type](record);
  };
  // A browser gives up for good on some errors, and never notices a link that has gone silent.
  source.onerror = () => {
    disconnect();
    showLost();
    reconnectIn(1000);
  };
  reconnectIn(SILENCE_MS);
}

function disconnect() {
  source?.close();
  clearTimeout(watchdog);
}

function reconnectIn(delayMs) {
  clearTimeout(watchdog);
  watchdog = setTimeout(() => {
    showLost();
    connect();
  }, delayMs);
}

function showLost() {
  Object.assign(byId("link"), { className: "pill fault", textContent: "reconnecting" });
  document.body.classList.add("lost");
  for (const lane of lanes.values()) {
    lane.open = null;
    lane.setState("unknown");
  }
}

const handlers = {
  status({ channels, receivers, time_s }) {
    Object.assign(byId("link"), { className: "pill vacant", textContent: "live" });
    document.body.classList.remove("lost");
    const present = receivers.filter((receiver) => receiver.present).length;
    byId("overview").textContent = `${count(channels.length, "channel")} · ${present} of ${count(receivers.length, "receiver")}`;
    showChannels(channels);
    showReceivers(receivers, time_s);
    if (performance.now() >= heatDue) {
      // Soon again while the centre is new, so that its first hour appears.
      heatDue = performance.now() + (byId("heat").querySelector(".seen") ? 60e3 : 3e3);
      refreshHeat();
    }
  },
  state: (record) => lanes.get(record.channel_hz)?.setState(record.state, record.start_s),
  waterfall: (record) => lanes.get(record.channel_hz)?.addSpectra(record),
  event(record) {
    lanes.get(record.channel_hz)?.addEvent(record);
    if (record.leakage_from_hz === undefined) events = [record, ...events.slice(0, LISTED_EVENTS - 1)];
    listDue = true;
  },
};

function showChannels(channels) {
  const watched = channels.map((channel) => channel.channel_hz);
  if (String(watched) !== String([...lanes.keys()])) {
    const kept = watched.map((hz) => [hz, lanes.get(hz) ?? new Lane(hz)]);
    lanes.clear();
    for (const [hz, lane] of kept) lanes.set(hz, lane);
    byId("lanes").replaceChildren(...kept.map(([, lane]) => lane.element));
    byId("lanes").style.setProperty("--lanes", lanes.size);
  }
  byId("no-channels").hidden = lanes.size > 0;
  for (const channel of channels) lanes.get(channel.channel_hz).setStatus(channel);
}

function showReceivers(receivers, nowS) {
  const cards = receivers.map((receiver) => {
    const dropped = Object.values(receiver.frames_dropped).reduce((sum, frames) => sum + frames, 0);
    const spurs = receiver.channels.reduce((sum, channel) => sum + channel.spurs_hz.length, 0);
    const facts = {
      lag: receiver.present && receiver.lag_s !== null ? length(Math.max(receiver.lag_s, 0)) : "–",
      floor: receiver.floor_dbfs === null ? "–" : `${signed(receiver.floor_dbfs, 1)} dBFS`,
      gain: receiver.gain_db === null ? "–" : `${receiver.gain_db} dB`,
      overload: receiver.channels.some((channel) => channel.overload) ? "yes" : "no",
      spurs: String(spurs),
      dropped: dropped ? percent(dropped / (dropped + receiver.frames_used)) : "0",
    };
    const serious = receiver.faults.some((fault) => !MINOR_FAULTS.includes(fault.kind));
    const gone = `gone for ${length(Math.max(nowS - receiver.last_seen_s, 10))}`;
    const pill = receiver.present
      ? make("span", `pill ${serious ? "occupied" : "vacant"}`, receiver.replay ? "replaying" : "present")
      : make("span", "pill fault", nowS - receiver.last_seen_s < 10 ? "gone" : gone);
    const head = make("div", "head", make("b", "", receiver.id), pill);
    const list = make("dl", "", ...Object.entries(facts).map(([name, value]) => make("div", "", make("dt", "", name), make("dd", "", value))));
    const faults = receiver.faults.map((fault) => make("p", MINOR_FAULTS.includes(fault.kind) ? "advice" : "advice serious", fault.message));
    return make("article", "receiver", head, list, ...faults);
  });
  // Left alone while nothing has changed, so that advice can be selected and copied.
  const text = cards.map((card) => card.textContent).join();
  if (text !== shownReceivers) byId("receivers").replaceChildren(...(cards.length ? cards : [make("p", "empty", "None yet.")]));
  shownReceivers = text;
}

function showEvents() {
  const rows = [...events].sort((a, b) => b.start_s - a.start_s).map((event) => {
    const time = new Date(event.start_s * 1e3).toLocaleTimeString("en-GB", { hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 2 });
    const heard = event.heard.map((one) => one.id + (one.overload ? " (overloaded)" : "")).join(", ") || "all together";
    return make("tr", "",
      make("td", "", time),
      make("td", "", megahertz(event.channel_hz)),
      make("td", "", length(event.duration_s)),
      make("td", "", `${signed(event.snr_db)} dB`),
      make("td", "wide", `${(event.bandwidth_hz / 1e3).toFixed(0)} kHz`),
      make("td", "wide", `${signed(event.offset_hz / 1e3)} kHz`),
      Object.assign(make("td", "text", heard), { title: heard }));
  });
  byId("events").replaceChildren(...rows);
  byId("no-events").hidden = rows.length > 0;
}

function showAxis() {
  const labels = Array.from({ length: 7 }, (_, i) => (i === 6 ? "now" : `−${(spanSeconds() * (6 - i)) / 6} s`));
  byId("axis").replaceChildren(...labels.map((label) => make("span", "", make("span", "", label))));
}

function animate(nowMs) {
  if (nowMs - drawnAt > 45) {
    drawnAt = nowMs;
    for (const lane of lanes.values()) lane.draw();
    if (listDue) showEvents();
    listDue = false;
  }
  requestAnimationFrame(animate);
}

const scale = new ImageData(128, 1);
for (let i = 0; i < 128; i++) scale.data.set(colour(30 * (i / 127) ** 2), 4 * i);
byId("scale").getContext("2d").putImageData(scale, 0, 0);
addEventListener("resize", showAxis);
document.addEventListener("visibilitychange", connect);
showAxis();
connect();
requestAnimationFrame(animate);
