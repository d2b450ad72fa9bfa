// One run of `coney serve --stdio`, with as much of WebSocket's interface as coney.js uses.
import { spawn } from "node:child_process";

const [connecting, open, closed] = [0, 1, 3];
// A child that has not exited this long after its input was closed is killed. It has synced all that it confirmed.
const exitTimeout = 10_000;
const startingNoticeInterval = 10_000;
const heldByAnother = / is held by (another process|the \w+ ".*" \(process \d+\))$/;

export class ChildSocket {
  readyState = connecting;
  onopen;
  onmessage;
  onclose;
  #child;
  #markExited;
  #timer;
  #failure; // why the child could not start or go on
  #lastLogLine;

  // exited resolves once the process has ended and its output has been read.
  exited = new Promise((resolve) => (this.#markExited = resolve));

  constructor({ program, args, folder, log }) {
    const cannotRun = (error) => {
      this.#failure = `cannot run ${program}: ${error.message}`;
      this.#exit();
    };
    try {
      this.#child = spawn(program, args, {
        cwd: folder,
        env: environment(),
        // Ctrl-C must reach only the app, which needs the child while its jobs finish. So the child gets a session of its
        // own, or on Windows a hidden console. It still ends with the app, because its input then closes.
        detached: process.platform !== "win32",
        windowsHide: true,
      });
    } catch (error) {
      queueMicrotask(() => cannotRun(error));
      return;
    }
    if (this.#child.pid === undefined) {
      this.#child.on("error", cannotRun);
      return;
    }
    this.#child.on("close", (status, signal) => this.#exit(status, signal));
    this.#child.on("error", () => {}); // a kill failed, because the child had just exited
    this.#child.stdin.on("error", () => {}); // the child has exited, and "close" says why
    // Both outputs are always read, so the child never waits for the app. Prefetch limits what it sends.
    readLines(this.#child.stdout, (line) => this.#receive(line));
    readLines(this.#child.stderr, (line) => {
      if (line.startsWith("coney: ")) this.#failure = line.slice("coney: ".length);
      else log((this.#lastLogLine = line));
    });
    // coney.js gives up on a silent link, but upgrading a large file may take minutes.
    this.#timer = setInterval(() => this.#notify({ notice: "starting" }), startingNoticeInterval);
    this.send('{"op":"ping"}');
  }

  // What the pipe cannot take yet waits in memory. A caller that awaits its replies therefore goes at the child's pace.
  send(text) { this.#child.stdin.write(text + "\n"); }

  close() {
    if (this.readyState === closed) return;
    this.readyState = closed;
    clearInterval(this.#timer);
    this.#timer = setTimeout(() => this.#child?.kill("SIGKILL"), exitTimeout);
    this.#child?.stdin?.end();
  }

  #receive(line) {
    if (this.readyState === open) {
      this.onmessage?.({ data: line });
    } else if (this.readyState === connecting && line === '{"ok":true}') {
      clearInterval(this.#timer);
      this.readyState = open;
      this.onopen?.();
    } else if (this.readyState === connecting) {
      this.#failure ??= `the binary did not answer as coney does, but with ${JSON.stringify(line.slice(0, 200))}`;
      this.#child.kill("SIGKILL");
    }
  }

  #notify(fields) { this.onmessage?.({ data: JSON.stringify({ op: "notice", ...fields }) }); }

  #exit(status, signal) {
    const ending = signal ? `coney was killed by ${signal}` : `coney exited with status ${status}`;
    let [code, message] = ["disconnected", this.#failure ?? ending];
    if (this.readyState === connecting) {
      code = startFailureCode(this.#failure, status);
      if (!this.#failure && this.#lastLogLine) message += `: ${this.#lastLogLine}`;
    }
    this.readyState = closed;
    clearTimeout(this.#timer);
    this.#notify({ notice: "closed", code, message });
    this.onclose?.();
    this.#markExited();
  }
}

function startFailureCode(failure, status) {
  const wrongUsage = 2;
  if (failure && heldByAnother.test(failure)) return "locked";
  return failure && status === wrongUsage ? "invalid" : "start-failed";
}

// environment leaves out the variables that are meant for a coney server or for the app's own service manager.
// CONEY_HTTP, for example, would make the child open a port.
function environment() {
  const isForAnother = (name) => /^(CONEY_|NOTIFY_SOCKET$|LISTEN_FDS$)/i.test(name);
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !isForAnother(name)));
}

// readLines drops a last line that has no end, since a killed child leaves half a frame. node:readline would pass it on.
function readLines(stream, onLine) {
  let unfinished = "";
  stream.setEncoding("utf8").on("data", (chunk) => {
    const lines = chunk.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines) onLine(line);
  });
}
