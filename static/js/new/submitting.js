// Submits the form, and leaves the page only once there is a run to go to.

import { randomId } from "./draft.js";
import { tell, withdraw } from "./notices.js";
import { askJson, fieldsOf, Unanswered } from "./requests.js";

export function takeSubmissions({ form, draft, check, before }) {
  const button = form.querySelector("[data-action=submit]");

  async function submit() {
    for (const step of before) await step();
    const { url, refusal } = await askJson(form.action, fieldsOf(form));
    if (refusal) {
      check();
      throw new Error(refusal);
    }
    // Until now, a second try would have found the first one's run. From here on it makes another.
    form.elements.key.value = randomId();
    if (form.elements.open.value) draft.save(); // it may not be on disk yet
    else draft.markSent();
    location.assign(url);
  }

  function tellFailure(error) {
    const words =
      error instanceof Unanswered
        ? `The run may not have been submitted: ${error.message} Trying again won't make a second one.`
        : `Nothing was submitted. ${error.message}`;
    tell("submit", "failed", words);
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    withdraw("submit");
    submit().catch((error) => {
      button.ariaDisabled = null;
      tellFailure(error);
    });
  });
  form.addEventListener("input", () => withdraw("submit"));
  // Enter in a field would start a run that is only half described.
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.matches("input:not([type=file])")) event.preventDefault();
  });
  addEventListener("pageshow", () => (button.ariaDisabled = null));
}
