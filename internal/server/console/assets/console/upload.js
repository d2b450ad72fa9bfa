// Reads a file that the user has chosen.
import { bytes, quoted } from "./format.js";
import { call } from "./session.js";

// base64Of returns a file's bytes, unchanged, for the body of a command.
export async function base64Of(file) {
  const { "max-message-bytes": most } = await call("hello");
  if (file.size > most) throw new Error(`the file has ${bytes(file.size)}, and the broker takes at most ${bytes(most)}`);
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split("base64,")[1] ?? "");
    reader.onerror = () => reject(new Error(`the file ${quoted(file.name)} cannot be read: choose it again`));
    reader.readAsDataURL(file);
  });
}
