// Shows moments in the viewer's time zone, and keeps running durations ticking between renders.

const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const UNITS = [["d", 86400, Infinity], ["h", 3600, 24], ["min", 60, 60], ["s", 1, 60]];
let skew = 0; // the server's clock less the viewer's

function duration(seconds) {
  const parts = UNITS.map(([unit, size, most]) => [Math.floor(seconds / size) % most, unit]);
  const first = parts.findIndex(([count]) => count > 0);
  if (first < 0) return "0 s";
  return parts.slice(first, first + 2).filter(([count]) => count).map((part) => part.join(" ")).join(" ");
}

function tick(root) {
  for (const time of root.querySelectorAll("time[data-since]")) {
    const text = duration(Math.max(0, Date.now() + skew - Date.parse(time.dateTime)) / 1000);
    if (time.textContent !== text) time.textContent = text;
  }
}

export function showTimes(page) {
  skew = Date.parse(page.body.dataset.now) - Date.now();
  for (const time of page.querySelectorAll("time[datetime]")) {
    time.title = clock.format(new Date(time.dateTime));
    if ("clock" in time.dataset) time.textContent = time.title;
  }
  tick(page);
}

export function keepTime() {
  showTimes(document);
  setInterval(tick, 1000, document);
}
