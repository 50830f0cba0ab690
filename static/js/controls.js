// What buttons, menus and filter forms do on every page, chosen by their data- attributes.

import { refresh, setQuery } from "./live.js";

const TYPING_PAUSE_MS = 200;
const TOAST_MS = 6000;

function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) handle(element, event);
  });
}

export async function copy(text) {
  // The clipboard API exists only over HTTPS and on localhost, and many labs use neither.
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill, { once: true });
  document.execCommand("copy");
}

on("click", "[data-copy]", async (button) => {
  await copy(button.dataset.copy);
  const use = button.querySelector("use");
  const showIcon = (name) => use?.setAttribute("href", use.getAttribute("href").replace(/#.*/, `#${name}`));
  showIcon("check");
  setTimeout(showIcon, 1500, "copy");
});

on("click", "[data-confirm]", (button, event) => {
  event.preventDefault();
  const dialog = document.getElementById("confirm");
  dialog.querySelector("p").textContent = button.dataset.confirm;
  dialog.querySelector("[value=yes]").textContent = button.textContent.trim();
  dialog.returnValue = "";
  dialog.onclose = () => dialog.returnValue === "yes" && button.form?.requestSubmit(button); // an update may remove it
  dialog.showModal();
});

// Signing in again, in any tab, changes the token that this page's forms were rendered with.
function renewTokens() {
  const token = document.cookie.match(/(?:^|; )csrftoken=(\w+)/)?.[1];
  if (token) for (const field of document.getElementsByName("csrfmiddlewaretoken")) field.value = token;
}
for (const type of ["input", "submit"]) document.addEventListener(type, renewTokens, { capture: true });

on("click", "[data-opens]", (button) => {
  const dialog = document.getElementById(button.dataset.opens);
  dialog.querySelector("form")?.reset(); // edits that were abandoned must not be saved with the next ones
  dialog.showModal();
});
on("click", "[data-closes]", (button) => button.closest("dialog").close());
on("click", "[data-dismiss]", (button) => button.closest(".notice").remove());
// A one-time link is used by a POST, so that a chat program's preview of it doesn't use it up.
document.querySelector("form[data-submit-at-once]")?.requestSubmit();

on("click", "[data-set-theme]", (button) => {
  localStorage.setItem("theme", button.dataset.setTheme);
  document.documentElement.dataset.theme = button.dataset.setTheme;
  document.dispatchEvent(new Event("themed"));
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  document.dispatchEvent(new Event("themed"));
});

// Only the fields that were touched enter the address, so the others keep following their defaults.
const touched = new Set();
let typing;

function applyFilters(form) {
  for (const field of form.querySelectorAll("[type=hidden]")) touched.add(field.name);
  const kept = [...new URLSearchParams(location.search)].filter(([name]) => name !== "page" && !touched.has(name));
  const given = [...new FormData(form)].filter(([name, value]) => touched.has(name) && value !== "");
  // With every box of a list unticked, an empty value tells that from the list's defaults.
  const emptied = [...form.querySelectorAll("[data-on-enter]")].map(({ name }) => [name, ""]);
  const cleared = emptied.filter(([name]) => touched.has(name) && !given.some(([other]) => other === name));
  setQuery([...kept, ...given, ...cleared]);
  touched.clear();
  for (const field of form.querySelectorAll("[data-on-enter]")) {
    for (const box of form.querySelectorAll("[type=checkbox]")) box.checked ||= box.value === field.value;
    field.value = "";
  }
  refresh.now();
}

on("input", "input, select", ({ form, name, dataset }) => {
  if (!form?.matches("[data-filters]")) return;
  touched.add(name);
  clearTimeout(typing);
  if (!("onEnter" in dataset)) typing = setTimeout(applyFilters, TYPING_PAUSE_MS, form);
});
on("submit", "form[data-filters]", (form, event) => {
  event.preventDefault();
  applyFilters(form);
});

// Sorting and paging renew a table where it is, so that the scroll position, the plot and any ticks stay.
let visited = location.search;
on("click", "[data-in-place] :is(thead, .card-foot) a", (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", link.href);
  visited = location.search;
  const table = link.closest("[data-in-place]");
  if (link.closest(".card-foot") && table.getBoundingClientRect().top < 0) table.scrollIntoView();
  refresh.now();
});
document.addEventListener("refreshed", () => (visited = location.search));
window.addEventListener("popstate", () => location.search === visited || location.reload());

const openMenus = () => document.querySelectorAll("details.menu[open]");
document.addEventListener("click", ({ target }) => {
  for (const menu of openMenus()) menu.open = menu.contains(target) && !target.closest("button.menu-item");
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    for (const menu of openMenus()) {
      menu.open = false;
      menu.querySelector("summary").focus();
    }
  }
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.closest("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

for (const toast of document.querySelectorAll('.toasts [data-state="succeeded"]')) {
  setTimeout(() => toast.remove(), TOAST_MS);
}
