// Saves files on the user's machine.
import { toast } from "./dialog.js";
import { authorization } from "./session.js";
import { sentence } from "./widgets.js";

export function download(blob, filename) {
  const url = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href: url, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

// Each note is a quoted string. One with an escape that JSON lacks is shown as it is.
const notesOf = (response) => (response.headers.get("Coney-Note")?.match(/"(?:[^"\\]|\\.)+"/g) ?? []).map((note) => {
  try {
    return JSON.parse(note);
  } catch {
    return note;
  }
});

// downloadFrom saves the answer of a route of the HTTP API, and shows the broker's notes on what it has left out.
// A plain link would not carry the login.
export async function downloadFrom(route, options, filename) {
  const response = await fetch(`api/${route}?${new URLSearchParams(options)}`, { headers: authorization() });
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).reason ?? response.statusText);
  download(await response.blob(), filename);
  for (const note of notesOf(response)) toast(sentence(note));
}
