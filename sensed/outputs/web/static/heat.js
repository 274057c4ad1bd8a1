// The last week's occupancy by day and hour, in the browser's time zone.

import { byId, length, make, megahertz, percent } from "./format.js";

const DAYS = 7;
let periods = [];

export async function refreshHeat() {
  try {
    const response = await fetch(`api/periods?since=${DAYS}d`);
    const body = await response.json();
    periods = body.periods ?? [];
    draw();
    if (body.error) byId("heat-note").textContent = `No history: ${body.error}.`;
  } catch {
    // The centre is away. The header says so, and the map keeps what it had.
  }
}

function draw() {
  const select = byId("heat-channel");
  const chosen = select.value;
  const channels = [...new Set(periods.map((period) => period.channel_hz))].sort((a, b) => a - b);
  if (select.dataset.channels !== String(channels)) {
    select.dataset.channels = channels;
    select.replaceChildren(new Option("all channels", ""), ...channels.map((hz) => new Option(`${megahertz(hz)} MHz`, hz)));
    select.value = channels.includes(Number(chosen)) ? chosen : "";
  }

  const hours = new Map();
  for (const period of periods) {
    if (select.value && period.channel_hz !== Number(select.value)) continue;
    const start = new Date(period.start_s * 1e3);
    const key = `${start.toDateString()} ${start.getHours()}`;
    const [observedS, occupiedS] = hours.get(key) ?? [0, 0];
    hours.set(key, [observedS + period.observed_s, occupiedS + period.observed_s * period.occupancy]);
  }
  const most = Math.max(0.001, ...[...hours.values()].map(([observedS, occupiedS]) => occupiedS / observedS));

  const cells = [];
  for (let back = DAYS - 1; back >= 0; back--) {
    const day = new Date();
    day.setDate(day.getDate() - back);
    const name = day.toLocaleDateString("en-GB", { weekday: "short", day: "numeric" });
    cells.push(make("span", "day", name));
    for (let hour = 0; hour < 24; hour++) {
      const cell = make("i");
      const [observedS, occupiedS] = hours.get(`${day.toDateString()} ${hour}`) ?? [];
      cell.title = `${name}, ${hour}:00: ` + (observedS ? `${percent(occupiedS / observedS)} of ${length(observedS)}` : "not observed");
      if (observedS) {
        cell.className = "seen";
        // The root keeps one jammed hour from washing out the rest of the week.
        cell.style.opacity = 0.15 + 0.85 * Math.sqrt(occupiedS / observedS / most);
      }
      cells.push(cell);
    }
  }
  const ticks = [0, 3, 6, 9, 12, 15, 18, 21].map((hour) => make("span", "hour", String(hour).padStart(2, "0")));
  byId("heat").replaceChildren(...cells, make("span"), ...ticks);
  byId("heat-note").textContent = hours.size
    ? `The fullest colour is ${percent(most)}. Grey cells were not observed.`
    : "Nothing has been stored this week.";
}

byId("heat-channel").onchange = draw;
