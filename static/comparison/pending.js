// While files are being compared in the background, the page keeps asking how far they have come.

import { refresh } from "../js/live.js";

export function mount(_element, signal) {
  const timer = setInterval(refresh, 1500);
  signal.addEventListener("abort", () => clearInterval(timer));
}
