// The graph's changes, on their way into the text. The server makes each, one at a time, on the text as
// it then is. Until it has, the change is a part of the draft, so neither an outage nor a reload loses it.
//
// An entry has its `edit`; `isReady` once it may be sent; for a field, what was `typed` by control's id;
// and its `refusal`, if it has had one. The form hears `edited` after each, and `edits` when any changes.

import { askJson, Unanswered } from "./requests.js";

const RETRY_MS = 3000;

export class Edits {
  entries = new Map();
  outage = "";
  #page;
  #sending = Promise.resolve();
  #retry;
  #count = 0;

  constructor(page) {
    this.#page = page;
    page.before.push(() => this.finish());
    page.draft.keep("edits", {
      read: () => [...this.entries].filter(([, { typed }]) => typed),
      write: (entries) => {
        this.entries = new Map(entries);
        this.flush();
      },
    });
  }

  /** What a button or a drag asks for. */
  make(edit) {
    this.#count += 1;
    this.entries.set(`action ${this.#count}`, { edit });
    return this.flush();
  }

  /** What a field holds, while it is still being typed. */
  hold(name, edit, typed) {
    this.entries.set(name, { edit, typed, isReady: false });
    this.#changed();
  }

  drop(name) {
    this.entries.delete(name);
    this.#changed();
  }

  /** Sends the entry of this name, or else all. */
  flush(name) {
    for (const [each, entry] of this.entries) entry.isReady ||= name === undefined || name === each;
    this.#sending = this.#sending.then(() => this.#sendAll());
    return this.#sending;
  }

  /** Throws unless the text has all that the graph shows. */
  async finish() {
    await this.flush();
    const [left] = this.entries.values();
    if (left) throw new Error(`A change in the graph isn't in the YAML yet: ${left.refusal ?? this.outage}`);
  }

  async #sendAll() {
    clearTimeout(this.#retry);
    try {
      for (let next = this.#next(); next; next = this.#next()) await this.#send(...next);
      this.outage = "";
    } catch (error) {
      if (!(error instanceof Unanswered)) throw error;
      this.outage = error.message;
      this.#retry = setTimeout(() => this.flush(null), RETRY_MS);
    }
    this.#changed();
  }

  #next() {
    return [...this.entries].find(([, entry]) => entry.isReady && !entry.refusal);
  }

  async #send(name, entry) {
    const { form, text } = this.#page;
    const workflow = text.value;
    const answer = await askJson("/new/edit/", { workflow, edit: JSON.stringify(entry.edit) });
    if (workflow !== text.value) return; // typed in meanwhile, so it is asked again
    if (answer.refusal && entry.typed) {
      entry.refusal = answer.refusal;
      return;
    }
    if (this.entries.get(name) === entry) this.entries.delete(name);
    if (!answer.refusal) text.replace(answer.text);
    form.dispatchEvent(new CustomEvent("edited", { detail: { ...entry, ...answer } }));
    this.#page.check();
  }

  #changed() {
    this.#page.draft.save();
    this.#page.form.dispatchEvent(new Event("edits"));
  }
}
