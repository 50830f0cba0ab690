// Keeps a page current. The socket says only that something changed; the page is then rendered again
// by the server and morphed in. Without a socket it polls, and says so.

import { mountComponents } from "./components.js";
import { morphChildren } from "./morph.js";
import { showTimes } from "./times.js";

const POLL_MS = 3000;
const IDLE_MS = 15000; // load and estimates drift without any notice
const LEAST_PAUSE_MS = 300;
const SIGNED_OUT = 4401;

const main = document.querySelector("main");
const indicator = document.getElementById("connection");
let socketIsOpen = false;
let leaving = false; // a form has been sent, and a reload now would cancel its answer

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const openSocket = (path) => new WebSocket(location.origin.replace(/^http/, "ws") + path);

function show(state, text, title = "") {
  if (indicator.textContent === text) return;
  indicator.dataset.state = state;
  Object.assign(indicator, { textContent: text, title });
}

/** Change the page's address without leaving it. */
export function setQuery(entries) {
  const query = new URLSearchParams(entries).toString();
  history.replaceState(null, "", location.pathname + (query && `?${query}`));
}

/**
 * A function that asks for `work` to be done again. Requests that come meanwhile are met by one more
 * round, a hidden tab waits until it is seen, and slow work is done less often, so that viewers can't
 * starve the server. Its `now` skips that pause, for what the viewer has asked for.
 */
export function renewer(work) {
  let busy = false;
  let stale = false;
  let hurried = false;
  let endPause;
  async function renew() {
    stale = true;
    if (busy) return;
    busy = true;
    while (stale && !document.hidden) {
      stale = hurried = false;
      const began = performance.now();
      await work().catch(() => {}); // the connection's indicator tells of an outage, and its end renews all
      const rest = Math.min(Math.max(LEAST_PAUSE_MS, 3 * (performance.now() - began)), IDLE_MS);
      if (!hurried) await new Promise((resolve) => setTimeout((endPause = resolve), rest));
    }
    busy = false;
  }
  renew.now = () => {
    hurried = true;
    endPause?.();
    renew();
  };
  document.addEventListener("visibilitychange", () => stale && renew());
  return renew;
}

export const refresh = renewer(() =>
  render().catch(() => {
    show("offline", "Reconnecting…", "The server can't be reached. This page will catch up by itself.");
  }),
);

async function render() {
  const address = location.href;
  const response = await fetch(address, { headers: { "X-Live": "1" }, signal: AbortSignal.timeout(60000) });
  if (response.redirected) return leaving || location.reload(); // to sign in, or to where this page has moved
  if (!response.ok && ![400, 404].includes(response.status)) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (address !== location.href) return refresh.now();
  showTimes(page);
  document.title = page.title;
  main.className = page.querySelector("main").className;
  morphChildren(main, page.querySelector("main"));
  mountComponents();
  document.dispatchEvent(new Event("refreshed"));
  if (socketIsOpen) show("online", "Live");
  else if (main.dataset.topics) show("warning", "Polling", "WebSockets don't get through, so this page polls.");
}

function connect(failures = 0) {
  const socket = openSocket(`/ws/live/?topics=${main.dataset.topics}`);
  socket.onopen = () => {
    socketIsOpen = true;
    failures = 0;
    show("online", "Live");
    refresh.now(); // for whatever changed before the socket opened
  };
  socket.onmessage = ({ data }) => {
    const { changed } = JSON.parse(data);
    if (changed.some((topic) => topic.startsWith("progress."))) document.dispatchEvent(new Event("progressed"));
    if (changed.some((topic) => !topic.startsWith("progress."))) refresh();
  };
  socket.onclose = ({ code }) => {
    socketIsOpen = false;
    if (code === SIGNED_OUT) show("offline", "Signed out");
    refresh.now();
    setTimeout(connect, Math.min(500 * 2 ** failures, IDLE_MS), failures + 1);
  };
}

export function followChanges() {
  if (!main.dataset.topics) return;
  setInterval(() => socketIsOpen || refresh(), POLL_MS);
  setInterval(refresh, IDLE_MS);
  window.addEventListener("submit", (event) => (leaving = event.target.method === "post" && !event.defaultPrevented));
  window.addEventListener("pageshow", () => (leaving = false));
  connect();
}
