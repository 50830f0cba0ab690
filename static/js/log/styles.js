// ANSI colours and weights ("select graphic rendition"), as CSS.

const CUBE = [0, 95, 135, 175, 215, 255];
const SWITCHES = {
  1: { fontWeight: "700" },
  2: { opacity: "0.75" },
  3: { fontStyle: "italic" },
  4: { textDecoration: "underline" },
  7: { outline: "1px solid" },
  9: { textDecoration: "line-through" },
  22: { fontWeight: "", opacity: "" },
  23: { fontStyle: "" },
  24: { textDecoration: "" },
  27: { outline: "" },
  29: { textDecoration: "" },
  39: { color: "" },
  49: { backgroundColor: "" },
};
export const PLAIN = Object.freeze({});

function indexed(index) {
  if (index < 16) return `var(--ansi-${index % 8})`;
  if (index > 231) return `rgb(${Array(3).fill(8 + 10 * (index - 232))})`;
  return `rgb(${[36, 6, 1].map((step) => CUBE[Math.floor((index - 16) / step) % 6])})`;
}

// A tint, so that the text on it stays readable in both themes.
const ground = (colour) => `color-mix(in srgb, ${colour} 25%, transparent)`;

export function restyle(style, codes) {
  while (codes.length) {
    const code = codes.shift();
    const tens = Math.floor(code / 10);
    let colour;
    if (code === 38 || code === 48) {
      colour = codes.shift() === 5 ? indexed(codes.shift()) : `rgb(${codes.splice(0, 3)})`;
    } else if ([3, 4, 9, 10].includes(tens) && code % 10 < 8) {
      colour = indexed(code % 10);
    }
    if (code === 0) style = PLAIN;
    else if (!colour) style = { ...style, ...SWITCHES[code] };
    else style = { ...style, ...(tens % 3 ? { backgroundColor: ground(colour) } : { color: colour }) };
  }
  return style;
}
