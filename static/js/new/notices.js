// The notices at the editor's top. Each has a name, and replaces the last of that name.

import { make } from "../components.js";

const SVG = "http://www.w3.org/2000/svg";
const ICONS = { failed: "failed", warning: "warning", succeeded: "succeeded", running: "info" };

function icon(file, name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("class", "icon");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(SVG, "use")).setAttribute("href", `${file}#${name}`);
  return svg;
}

/** `state` gives the colour, and `actions` maps each button's label to what it does. */
export function tell(name, state, text, actions = {}) {
  const holder = document.getElementById("notices");
  const buttons = Object.entries(actions).map(([label, onclick]) =>
    make("button", { type: "button", className: "button compact", onclick }, label),
  );
  const words = make("p", { className: "prose" }, text);
  const notice = make("div", { id: `notice-${name}`, className: "notice" }, icon(holder.dataset.icons, ICONS[state]), words, ...buttons);
  notice.dataset.state = state;
  withdraw(name);
  holder.append(notice);
  notice.scrollIntoView({ block: "nearest" });
}

export function withdraw(name) {
  document.getElementById(`notice-${name}`)?.remove();
}
