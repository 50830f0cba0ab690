// One attempt's log on the server: read a range of it, or follow it from an offset.

import { openSocket, pause } from "../live.js";

const POLL_BYTES = 256 * 1024;
const POLL_MS = 1000;
const POLLS_BETWEEN_SOCKETS = 10;
const COMPLETE = 1000;

export class Source {
  constructor(path, attempt) {
    Object.assign(this, { path, attempt });
  }

  async #get(address, query, signal) {
    const response = await fetch(`${address}?${new URLSearchParams({ attempt: this.attempt, ...query })}`, { signal });
    if (!response.ok) throw new Error(`The server answered ${response.status}`);
    return response;
  }

  /** A negative offset counts from the end. */
  async read(offset, limit, signal) {
    const response = await this.#get(`/api/v1${this.path}log/`, { offset, limit }, signal);
    return {
      bytes: new Uint8Array(await response.arrayBuffer()),
      offset: Number(response.headers.get("X-Log-Offset")),
      size: Number(response.headers.get("X-Log-Size")),
      complete: response.headers.get("X-Log-Complete") === "true",
    };
  }

  async ask(question, query, signal) {
    return (await this.#get(`${this.path}log/${question}/`, query, signal)).json();
  }

  /** Hands every byte from `offset` on to `take`, exactly once, through any outage, until `signal` aborts. */
  async follow(offset, take, tell, signal) {
    const deliver = (bytes) => {
      offset += bytes.length;
      if (bytes.length && !signal.aborted) take(bytes);
    };
    while (!signal.aborted) {
      const { opened, complete } = await this.#listen(offset, deliver, tell, signal);
      if (complete) return tell("complete");
      for (let polls = opened ? 1 : POLLS_BETWEEN_SOCKETS; polls > 0 && !signal.aborted; polls -= 1) {
        const chunk = await this.read(offset, POLL_BYTES, signal).catch(() => null);
        if (signal.aborted) return;
        if (chunk) deliver(chunk.bytes);
        if (chunk?.complete && offset >= chunk.size) return tell("complete");
        if (!chunk || !opened) tell(chunk ? "polling" : "lost");
        if (!chunk || offset >= chunk.size) await pause(POLL_MS);
        if (!chunk) break; // the server was down, which says nothing against sockets
      }
    }
  }

  #listen(offset, deliver, tell, signal) {
    const socket = openSocket(`/ws${this.path}log/?offset=${offset}&attempt=${this.attempt}`);
    let opened = false;
    const close = () => opened && socket.close();
    socket.binaryType = "arraybuffer";
    signal.addEventListener("abort", close);
    socket.onopen = () => {
      opened = true;
      if (signal.aborted) close();
      else tell("live");
    };
    socket.onmessage = ({ data }) => deliver(new Uint8Array(data));
    return new Promise((resolve) => {
      socket.onclose = ({ code }) => {
        signal.removeEventListener("abort", close);
        resolve({ opened, complete: code === COMPLETE && !signal.aborted });
      };
    });
  }
}
