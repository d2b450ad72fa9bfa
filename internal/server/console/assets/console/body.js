// Ways to show a message's body.
import { h } from "./dom.js";

const longestLaidOut = 256 << 10;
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

// layOut indents JSON without parsing it, since parsing would round long numbers and drop repeated keys.
function layOut(text) {
  const tokens = text.match(/"(?:[^"\\]+|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/gs);
  let depth = 0;
  const line = () => "\n" + "  ".repeat(Math.min(depth, 32));
  const parts = tokens.map((token, i) => {
    if (token === "{" || token === "[") return depth++, token + line();
    if (token === "}" || token === "]") return depth--, line() + token;
    if (token === "," || token === ":") return token + (token === ":" ? " " : line());
    if (tokens.length > 5000) return token; // too many to colour
    return h("span", { class: tokens[i + 1] === ":" ? "key" : token[0] === '"' ? "string" : "literal" }, token);
  });
  return tokens.length > 5000 ? parts.join("") : parts;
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

export function body(message, bytes, format) {
  const start = bytes.subarray(0, shownBytes[format]);
  return h("pre.body", { class: format.toLowerCase(), tabindex: 0 },
    format === "JSON" ? layOut(message.body) : format === "Hex" ? dump(start) : new TextDecoder().decode(start));
}
