// Ways to show a message's body.
import { h } from "./dom.js";
import { printable } from "./format.js";
import { isNumeric, mostTokens, numericPaths, tokensOf } from "./json.js";

const longestLaidOut = 256 << 10;
const mostTabStops = 20; // so that a long array does not trap the keyboard
export const shownBytes = { JSON: longestLaidOut, Text: 256 << 10, Hex: 16 << 10 };

// formatsOf lists the formats in which a body can be shown, the best first.
export function formatsOf(message) {
  if (message.body === undefined || /[\0-\x08\x0e-\x1a]/.test(message.body.slice(0, 4096))) return ["Hex", "Text"];
  try {
    if (message.body.length <= longestLaidOut && typeof JSON.parse(message.body) === "object") return ["JSON", "Text", "Hex"];
  } catch {
    // The text is not JSON.
  }
  return ["Text", "Hex"];
}

const fieldButton = (path, onField, tabindex, ...content) =>
  h("button.plottable", { type: "button", title: `Plot ${printable(path)}`, tabindex, onclick: () => onField(path) }, content);

// layOut indents JSON. With onField, each value that can be plotted is a button, together with its key.
function layOut(text, onField) {
  const tokens = tokensOf(text);
  const coloured = tokens.length <= mostTokens;
  let depth = 0;
  const line = () => "\n" + "  ".repeat(Math.min(depth, 32));
  const parts = tokens.map((token, i) => {
    if (token === "{" || token === "[") return depth++, token + line();
    if (token === "}" || token === "]") return depth--, line() + token;
    if (token === "," || token === ":") return token + (token === ":" ? " " : line());
    return coloured ? h("span", { class: tokens[i + 1] === ":" ? "key" : token[0] === '"' ? "string" : "literal" }, token) : token;
  });
  if (!coloured) return parts.join("");
  [...(onField ? numericPaths(tokens) : [])].forEach(([i, path], n) => {
    const first = tokens[i - 1] === ":" ? i - 2 : i;
    const field = fieldButton(path, onField, n < mostTabStops ? 0 : -1, parts.slice(first, i + 1));
    parts.fill(null, first, i);
    parts[i] = field;
  });
  return parts;
}

function plainText(bytes, onField) {
  const text = new TextDecoder().decode(bytes);
  return onField && isNumeric(text.trim()) ? fieldButton("$", onField, 0, h("span", text)) : text;
}

export const hex = (bytes) => Array.from(bytes, (b) => b.toString(16).padStart(2, "0")).join(" ");

function dump(bytes) {
  const lines = [];
  for (let at = 0; at < bytes.length; at += 16) {
    const row = bytes.subarray(at, at + 16);
    const letters = String.fromCharCode(...row).replace(/[^ -~]/g, "·");
    lines.push(`${at.toString(16).padStart(6, "0")}  ${hex(row.subarray(0, 8)).padEnd(23)}  ${hex(row.subarray(8)).padEnd(23)}  ${letters}`);
  }
  return lines.join("\n");
}

// onField, if given, is called with the JSON path of a number that the user clicks.
export function body(message, bytes, format, onField) {
  const start = bytes.subarray(0, shownBytes[format]);
  return h("pre.body", { class: format.toLowerCase(), tabindex: 0 },
    format === "JSON" ? layOut(message.body, onField) : format === "Hex" ? dump(start) : plainText(start, onField));
}
