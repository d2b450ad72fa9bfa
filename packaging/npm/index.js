// The entry of the npm package: coney.js, connected to a child process instead of a WebSocket. index.d.ts has its types.
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { findBinary } from "./binary.js";
import { ChildSocket } from "./child.js";
import { connect, ConeyError, giveBack, Message, permanent, retryAfter } from "./coney.js";

export { connect, ConeyError, giveBack, Message, permanent, retryAfter };

// The child of an app that has just quit or crashed holds the file for a moment longer, so open waits this long for it.
const lockTimeout = 2000;
// close waits this long for the answers to commands that are under way.
const answerTimeout = 10_000;

export async function open(file, options = {}) {
  const { outbox, binary, settings = {}, log = (line) => console.error(`coney: ${line}`), ...unknown } = options;
  for (const name of Object.keys(unknown)) throw new ConeyError("invalid", `open has no option "${name}"; a flag of coney serve goes in settings`);
  if (typeof log !== "function") throw new ConeyError("invalid", "log must be a function");
  const command = {
    program: findBinary(binary === undefined ? undefined : toPath("binary", binary)),
    args: ["serve", "--stdio", `--db=${toPath("the file", file)}`, ...toFlags(settings)],
    folder: process.cwd(),
    log,
  };
  if (outbox !== undefined) command.args.push(`--outbox=${toPath("outbox", outbox)}`);

  // The client makes a new socket each time it reconnects, which is what restarts a dead child.
  const children = new Set();
  class Socket extends ChildSocket {
    constructor() {
      super(command);
      children.add(this.exited);
      this.exited.then(() => children.delete(this.exited));
    }
  }
  const client = await connectOnceUnlocked(Socket);

  const disconnect = client.close.bind(client);
  async function close() {
    await client.stopWorkers();
    const timer = setTimeout(disconnect, answerTimeout);
    await client.call("ping").catch(() => {}); // replies come in order, so all earlier commands have theirs too
    clearTimeout(timer);
    disconnect();
    await Promise.all(children);
  }
  let closed;
  client.close = () => (closed ??= close());
  return client;
}

async function connectOnceUnlocked(Socket) {
  const deadline = performance.now() + lockTimeout;
  for (;;) {
    try {
      return await connect({ url: "stdio:", WebSocket: Socket });
    } catch (error) {
      if (error.code !== "locked" || performance.now() >= deadline) throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, 100));
  }
}

// toPath returns an absolute path, so that a restart finds the same file after the app has changed its folder.
function toPath(what, path) {
  if (path instanceof URL && path.protocol === "file:") return fileURLToPath(path);
  if (typeof path !== "string" || path === "") throw new ConeyError("invalid", `${what} must be a path or a file: URL`);
  return resolve(path);
}

function toFlags(settings) {
  const flags = [];
  for (const [name, values] of Object.entries({ "log-level": "warn", ...settings })) {
    if (["db", "outbox", "stdio"].includes(name)) throw new ConeyError("invalid", `"${name}" cannot be in settings, because open sets it`);
    for (const value of [values].flat()) if (value !== undefined) flags.push(`--${name}=${value}`);
  }
  return flags;
}
