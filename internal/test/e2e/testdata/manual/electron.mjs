// The blocks of node.md for Electron and bundlers, with a stand-in for Electron's app.
import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import path from "node:path";
import { open } from "coney";

const app = Object.assign(new EventEmitter(), { getPath: () => process.cwd(), quit: () => app.emit("quit") });

const coney = await open(path.join(app.getPath("userData"), "jobs.db"));

app.once("will-quit", (event) => {
  event.preventDefault();
  coney.close().then(() => app.quit());
});

app.emit("will-quit", new Event("will-quit"));
await once(app, "quit");
assert.equal(coney.state, "closed");

process.resourcesPath = path.resolve("bin");
const bundled =
  await open("jobs.db", { binary: path.join(process.resourcesPath, process.platform === "win32" ? "coney.exe" : "coney") });
await bundled.close();
