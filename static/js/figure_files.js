// A drawn figure as a file: SVG or PNG in colours for paper, or the values behind it as CSV.

import { make } from "./components.js";

const PAPER = { background: "#ffffff", text: "#222222", grid: "#e2e2e2" };
const NOTE_LINE_PX = 15;
const NOTE_LETTER_PX = 6.5;
const PNG_SCALE = 3;

/** Plotly reads tags and templates in its labels; this keeps a user's words as they are. */
export const label = (text) => String(text).replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);
const unlabel = (text) => text.replace(/&#(\d+);/g, (_, code) => String.fromCharCode(code));

function cell(value) {
  if (typeof value !== "string") return `${value ?? ""}`;
  const text = unlabel(value);
  const isFormula = /^ *[-+=@\t\r]/.test(text) && Number.isNaN(Number(text));
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function rowsOf(trace) {
  const name = trace.name ?? "";
  if (trace.z) return trace.z.flatMap((row, j) => row.map((z, i) => [name, trace.x?.[i] ?? i, trace.y?.[j] ?? j, z]));
  const colours = Array.isArray(trace.marker?.color) ? trace.marker.color : [];
  const ys = trace.meta?.values ?? trace.y;
  return ys.map((y, i) => [name, trace.x ? trace.x[i] : i, y, colours[i], trace.error_y?.array[i]]);
}

/** A row for each point. Columns that no point fills are left out. */
function tableOf({ data, layout }) {
  const names = ["series", layout.xaxis.title?.text || "x", layout.yaxis.title?.text || "y", "value", "95% margin"];
  const rows = data.flatMap(rowsOf);
  const filled = [...names.keys()].filter((i) => rows.some((row) => (row[i] ?? "") !== ""));
  return [names, ...rows].map((row) => filled.map((i) => row[i]));
}

function wrapped(note, letters) {
  return note.match(new RegExp(`\\S.{0,${letters}}(?=\\s|$)|\\S+`, "g")) ?? [];
}

/** The figure as it is zoomed now, with its notes, so that they travel with it. */
function forPaper(element, notes) {
  const layout = structuredClone(element.layout);
  const width = element.clientWidth;
  const lines = notes.flatMap((note) => wrapped(note, Math.floor((width - 100) / NOTE_LETTER_PX)));
  const room = lines.length * NOTE_LINE_PX;
  Object.assign(layout, { paper_bgcolor: PAPER.background, plot_bgcolor: PAPER.background });
  layout.font = { family: "Helvetica, Arial, sans-serif", size: 12, color: PAPER.text };
  for (const axis of [layout.xaxis, layout.yaxis]) Object.assign(axis, { gridcolor: PAPER.grid, linecolor: PAPER.text });
  for (const shape of layout.shapes ?? []) shape.fillcolor = PAPER.grid;
  const place = { xref: "paper", yref: "paper", x: 0, y: 1, xanchor: "left", yanchor: "bottom", yshift: layout.margin.t };
  const caption = { ...place, text: lines.map(label).join("<br>"), align: "left", showarrow: false, font: { size: 11 } };
  if (lines.length) layout.annotations = [...(layout.annotations ?? []), caption];
  layout.margin.t += room + 4;
  const height = element.querySelector(".svg-container").clientHeight + room;
  return { figure: { data: structuredClone(element.data), layout }, width, height };
}

async function picture(element, format, notes, csv) {
  const { figure, width, height } = forPaper(element, notes);
  const scale = format === "png" ? PNG_SCALE : 1;
  const image = await window.Plotly.toImage(figure, { format, width, height, scale, imageDataOnly: true });
  if (format === "png") return new Blob([Uint8Array.from(atob(image), (byte) => byte.charCodeAt(0))], { type: "image/png" });
  const text = csv.toWellFormed().replace(/[\x00-\x08\x0b\x0c\x0e-\x1f]/g, "");
  const end = image.lastIndexOf("</svg>");
  return new Blob([image.slice(0, end), `<metadata id="data">${label(text)}</metadata></svg>`], { type: "image/svg+xml" });
}

/** `table` is rows under a row of names. Without one, it is read off the figure. */
export async function download(element, format, { notes, table }) {
  const csv = (table?.() ?? tableOf(element)).map((row) => `${row.map(cell).join(",")}\r\n`).join("");
  const file = format === "csv" ? new Blob([csv], { type: "text/csv" }) : await picture(element, format, notes, csv);
  const { title, yaxis } = element.layout;
  const subject = unlabel(title?.text || yaxis.title?.text || "plot");
  const name = `${document.title.replace(/ · simweb$/, "")} ${subject}`.match(/[\p{L}\p{N}_]+/gu)?.join("-") ?? "plot";
  const href = URL.createObjectURL(file);
  make("a", { href, download: `${name.slice(0, 120)}.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
