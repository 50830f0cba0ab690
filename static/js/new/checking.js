// Has the server check the form as it changes, and shows the answer.

import { make } from "../components.js";
import { morph } from "../morph.js";
import { ask, fieldsOf, Unanswered } from "./requests.js";

const TYPING_PAUSE_MS = 300;
const RETRY_MS = 3000;

/** Gives a function that checks at once. */
export function startChecking({ form }) {
  let timer;
  let latest = 0; // an answer is shown only if nothing has changed since it was asked for

  function later(delay) {
    latest += 1;
    clearTimeout(timer);
    timer = setTimeout(check, delay);
  }

  async function check() {
    clearTimeout(timer);
    latest += 1;
    const asked = latest;
    form.dataset.checking = "";
    try {
      const html = await ask("/new/check/", fieldsOf(form));
      if (asked !== latest) return;
      show(html);
    } catch (error) {
      if (!(error instanceof Unanswered)) throw error;
      if (asked !== latest) return;
      showUnchecked(error.message);
      later(RETRY_MS);
    }
  }

  function show(html) {
    for (const part of [...new DOMParser().parseFromString(html, "text/html").body.children]) {
      const current = document.getElementById(part.id);
      if (current) morph(current, part);
    }
    delete form.dataset.checking;
    form.dispatchEvent(new Event("rendered"));
  }

  function showUnchecked(reason) {
    const problems = document.getElementById("problems");
    const text = `This hasn't been checked: ${reason}`;
    problems.dataset.state = "warning";
    if (problems.textContent !== text) problems.replaceChildren(make("p", {}, text));
    form.dispatchEvent(new Event("unchecked"));
  }

  form.addEventListener("input", ({ target }) => {
    if (target !== form && !target.name) return; // not yet a part of what would be submitted
    form.dataset.checking = "";
    later(TYPING_PAUSE_MS);
  });
  return check;
}
