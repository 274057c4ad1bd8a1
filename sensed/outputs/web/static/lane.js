// One channel: its state, and a waterfall that runs from right to left with the detections on it.

import { make, megahertz, percent, signed } from "./format.js";

const CHANNEL_HZ = 200e3;
const COLUMNS = 2048; // of the ring of spectra, which must outlast the span shown
const TOP_DB = 30;
const DELAY_S = 0.35; // spectra come in batches, so the right edge stays this far behind them
const STOPS = [[9, 14, 28], [22, 44, 92], [28, 100, 150], [38, 166, 154], [150, 214, 98], [253, 235, 120], [255, 255, 235]];

export const spanSeconds = () => (innerWidth < 700 ? 6 : 12);

// The square root spends most of the colours on the first few dB, where the interesting signals are.
export function colour(db) {
  const at = Math.sqrt(Math.min(Math.max(db + 0.2, 0) / TOP_DB, 1)) * (STOPS.length - 1);
  const index = Math.min(Math.floor(at), STOPS.length - 2);
  return [...STOPS[index].map((low, i) => low + (STOPS[index + 1][i] - low) * (at - index)), 255];
}

let palette;

export class Lane {
  constructor(channelHz) {
    this.pill = make("span", "pill");
    this.occupancy = make("b", "occupancy");
    this.detail = make("span", "detail");
    this.bar = make("i");
    this.canvas = make("canvas");
    this.canvas.setAttribute("role", "img");
    this.canvas.setAttribute("aria-label", `Waterfall of ${megahertz(channelHz)} MHz`);
    const name = make("span", "name", megahertz(channelHz), make("small", "", " MHz"));
    const facts = make("div", "facts", name, this.pill, this.occupancy, this.detail, make("span", "bar", this.bar));
    this.element = make("div", "lane", facts, this.canvas);
    this.element.dataset.channel = channelHz;
    this.ring = make("canvas");
    this.events = [];
    this.setState("unknown");
  }

  setState(state, sinceS) {
    this.state = state;
    this.sinceS = sinceS;
    this.pill.className = `pill ${state}`;
    this.pill.textContent = state;
  }

  setStatus(channel) {
    this.open = channel.open_event;
    this.setState(this.open?.leakage_from_hz === undefined ? channel.state : "leakage", channel.since_s);
    const known = channel.occupancy !== null;
    this.occupancy.textContent = known ? percent(channel.occupancy) : "–";
    this.bar.style.width = `${100 * (channel.occupancy ?? 0)}%`;
    const details = known ? [`${channel.events_per_minute.toFixed(channel.events_per_minute < 10 ? 1 : 0)}/min`] : [];
    if (channel.sensitivity_db !== null) details.push(`hears ${signed(channel.sensitivity_db)} dB`);
    this.detail.textContent = details.join(" · ");
    if (channel.state !== "unknown" || this.offsetS === undefined) this.keepTime(channel.decided_until_s);
  }

  addEvent(event) {
    this.events = [...this.events.filter((old) => old.start_s + old.duration_s > event.start_s - 20), event];
    this.open = null;
  }

  // A channel has a clock of its own, since a replay's may be years off, or run faster than ours.
  keepTime(latestS) {
    const offsetS = latestS - performance.now() / 1e3;
    const errorS = offsetS - this.offsetS;
    this.offsetS = Math.abs(errorS) < 1 ? this.offsetS + 0.05 * errorS : offsetS;
  }

  addSpectra({ start_s, step_s, bins, low_db, step_db, levels }) {
    palette ??= Array.from({ length: 256 }, (_, level) => colour(low_db + level * step_db));
    const bytes = atob(levels);
    const columns = bytes.length / bins;
    const image = new ImageData(columns, bins);
    for (let i = 0; i < bytes.length; i++) {
      image.data.set(palette[bytes.charCodeAt(i)], 4 * ((bins - 1 - (i % bins)) * columns + Math.floor(i / bins)));
    }
    let first = Math.round(start_s / step_s);
    if (Math.abs(first - this.end) <= 1) first = this.end; // rounding must not leave a seam
    if (!(first >= this.end && first < this.end + COLUMNS)) {
      Object.assign(this.ring, { width: COLUMNS, height: bins }); // which also clears it
      this.end = first;
    }
    const context = this.ring.getContext("2d");
    for (const lap of [0, -COLUMNS]) context.clearRect((this.end % COLUMNS) + lap, 0, first - this.end, bins);
    for (const lap of [0, -COLUMNS]) context.putImageData(image, (first % COLUMNS) + lap, 0);
    this.stepS = step_s;
    this.end = first + columns;
    this.keepTime(this.end * step_s);
  }

  draw() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const pixels = { width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) };
    if (this.canvas.width !== pixels.width || this.canvas.height !== pixels.height) Object.assign(this.canvas, pixels);
    const context = this.canvas.getContext("2d");
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, width, height);
    const nowS = performance.now() / 1e3 + this.offsetS - DELAY_S;
    const x = (timeS) => width * (1 - (nowS - timeS) / spanSeconds());

    if (this.end !== undefined) {
      const split = this.end % COLUMNS;
      for (const [from, columns, first] of [[split, COLUMNS - split, this.end - COLUMNS], [0, split, this.end - split]]) {
        const left = Math.round(x(first * this.stepS));
        const right = Math.round(x((first + columns) * this.stepS));
        if (columns) context.drawImage(this.ring, from, 0, columns, this.ring.height, left, 0, right - left, height);
      }
    }

    context.font = "600 10px system-ui, sans-serif";
    context.textBaseline = "top";
    const ongoing = this.open ?? (this.state === "occupied" && { start_s: this.sinceS, offset_hz: 0, bandwidth_hz: CHANNEL_HZ });
    const events = ongoing ? [...this.events, { ...ongoing, duration_s: nowS + 1 - ongoing.start_s }] : this.events;
    const y = (hz) => Math.round(Math.min(Math.max(height * (0.5 - hz / CHANNEL_HZ), 0), height - 1)) + 0.5;
    events.forEach((event, index) => {
      const left = Math.round(Math.max(x(event.start_s), -9)) - 1.5;
      const right = Math.round(x(event.start_s + event.duration_s)) + 1.5;
      if (right < 0) return;
      const half = Math.max(event.bandwidth_hz / 2 + 4e3, 10e3);
      const top = y(event.offset_hz + half);
      const leakage = event.leakage_from_hz !== undefined;
      context.setLineDash(leakage ? [3, 3] : []);
      context.strokeStyle = context.fillStyle = leakage ? "#9aa7bd" : "#ffb454";
      context.strokeRect(left, top, right - left, y(event.offset_hz - half) - top);
      const room = (index + 1 < events.length ? x(events[index + 1].start_s) : width) - right;
      if (!leakage && event.snr_db !== undefined && room > 28) {
        context.fillText(signed(event.snr_db), right + 3, Math.min(top + 1, height - 11));
      }
    });
  }
}
