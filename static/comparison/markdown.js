// Copies the comparison, with the settings that the page has now, as Markdown.

import { copy } from "../js/controls.js";

export function mount(button) {
  button.onclick = async () => {
    const words = button.querySelector("span");
    try {
      const response = await fetch(button.dataset.source);
      if (!response.ok) throw new Error(response.statusText);
      await copy(await response.text());
      words.textContent = "Copied";
    } catch {
      words.textContent = "Could not copy";
    }
    setTimeout(() => (words.textContent = "Copy as Markdown"), 2000);
  };
}
