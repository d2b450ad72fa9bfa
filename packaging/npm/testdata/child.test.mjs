// Tests of open, for TestTheNpmPackage. They run in a folder that has the package in its node_modules.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { on, once } from "node:events";
import fs from "node:fs";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import * as esm from "coney";

const { open } = esm;
const require = createRequire(import.meta.url);
const binaryPackage = `coney-${process.platform}-${process.arch}`;
const binary = resolve("node_modules", binaryPackage, "coney");

const newFolder = () => fs.mkdtempSync(resolve("case-"));
const newFile = () => join(newFolder(), "app.db");
const childOf = (file) => JSON.parse(fs.readFileSync(file + ".lock", "utf8")).pid;
const isReleased = (file) => fs.statSync(file + ".lock").size === 0;
const take = async (reader) => (await reader.next()).value;

function deferred() {
  let resolve;
  return Object.assign(new Promise((r) => (resolve = r)), { resolve });
}

async function opened(t, file = newFile(), options = {}) {
  const coney = await open(file, options);
  t.after(() => coney.close());
  await coney.queue("q");
  return coney;
}

async function reconnecting(coney, condition) {
  for await (const _ of on(coney, "state")) if (coney.state === "reconnecting" && condition(coney.error)) return;
}

// startApp runs a program in a process group of its own, as a terminal does. The program has `coney`, with the queue q.
function startApp(t, file, program) {
  const source = `import { open } from "coney"; const coney = await open(${JSON.stringify(file)}); await coney.queue("q"); ${program}`;
  const app = spawn(process.execPath, ["--input-type=module", "-e", source], { detached: true, stdio: ["ignore", "pipe", "inherit"] });
  t.after(() => app.kill("SIGKILL"));
  const lines = createInterface({ input: app.stdout })[Symbol.asyncIterator]();
  return { pid: app.pid, exited: once(app, "exit"), line: () => take(lines) };
}

describe("open", { concurrency: true, timeout: 60_000 }, () => {
  it("has the same names in both module systems", () => {
    assert.deepEqual(Object.keys(require("coney")).sort(), Object.keys(esm));
  });

  it("keeps what was published without waiting, and leaves only the file", async (t) => {
    const folder = newFolder();
    const file = join(folder, "--a b=é.db");
    const first = await opened(t, pathToFileURL(file));
    const receipts = Array.from({ length: 500 }, (_, i) => first.publish("q", i));
    const child = childOf(file);
    await first.close();
    await Promise.all(receipts);
    assert.throws(() => process.kill(child, 0), { code: "ESRCH" });
    assert.deepEqual(fs.readdirSync(folder).sort(), ["--a b=é.db", "--a b=é.db.lock"]);
    assert.equal((await (await opened(t, file)).call("show-queue", { name: "q" })).ready, 500);
  });

  it("rejects a second instance with locked", async (t) => {
    const file = newFile();
    const first = await opened(t, file);
    await assert.rejects(open(file), { name: "ConeyError", code: "locked", message: new RegExp(`process ${childOf(file)}`) });
    await first.publish("q", "still here");
  });

  it("waits for an instance that is quitting", async (t) => {
    const file = newFile();
    const first = await opened(t, file);
    await Promise.all([opened(t, file), sleep(200).then(() => first.close())]);
  });

  it("says why it cannot start", async () => {
    const [junk, notRunnable, other] = [newFile(), newFile(), newFile()];
    fs.writeFileSync(junk, "not a database, and long enough to tell");
    fs.writeFileSync(notRunnable, "");
    fs.writeFileSync(other, "#!/bin/sh\necho 'no such library' >&2; exit 127\n", { mode: 0o755 });
    for (const [file, options, code, message] of [
      [junk, {}, "start-failed", /is not a coney file/],
      ["missing/app.db", {}, "start-failed", /folder does not exist/],
      ["", {}, "invalid", /must be a path/],
      ["no\0file", {}, "start-failed", /null bytes/],
      [newFile(), { binary: "missing" }, "start-failed", /missing does not exist/],
      [newFile(), { binary: notRunnable }, "start-failed", /EACCES/],
      [newFile(), { binary: other, log() {} }, "start-failed", /status 127: no such library/],
      [newFile(), { binary: "/bin/echo" }, "start-failed", /did not answer as coney does/],
      [newFile(), { maxSize: 1 }, "invalid", /no option "maxSize"/],
      [newFile(), { settings: { "max-size": "big" } }, "invalid", /"big" is not a size/],
      [newFile(), { settings: { "no-such": 1 } }, "invalid", /no-such/],
      [newFile(), { settings: { db: "other.db" } }, "invalid", /open sets it/],
    ]) await assert.rejects(open(file, options), { code, message });
  });

  it("takes settings from the app and not from the environment", async (t) => {
    const file = newFile();
    const script = `require("coney").open(process.argv[1], { settings: { "log-level": "info" }, log: console.log }).then((c) => c.close())`;
    const env = { ...process.env, CONEY_LINE: "127.0.0.1:0" };
    const { stdout } = await promisify(execFile)(process.execPath, ["-e", script, file], { env });
    assert.match(stdout, /msg=ready/);
    assert.doesNotMatch(stdout, /address=127/);
  });

  it("carries large bodies both ways at once, and refuses one that is too large", async (t) => {
    const coney = await opened(t, newFile(), { settings: { "max-message-bytes": "2MiB" } });
    const bodies = [randomBytes(2 << 20), Buffer.from("é€😀\n\u2028".repeat(150_000)), randomBytes(2 << 20)];
    const reader = await coney.consume("q");
    await Promise.all([coney.publish("q", bodies[0]), coney.publish("q", bodies[1].toString()), coney.publish("q", bodies[2])]);
    for (const body of bodies) assert.ok(body.equals((await take(reader)).bytes()));
    for (const size of [3 << 20, 6 << 20]) await assert.rejects(coney.publish("q", "x".repeat(size)), { code: "too-large" });
    await coney.publish("q", "small");
  });

  it("restarts a dead child, and consumers and workers resume", async (t) => {
    const file = newFile();
    const coney = await opened(t, file);
    await coney.stream("s");
    const reader = await coney.consume("s");
    await coney.publish("q", "job");
    const [started, again] = [deferred(), deferred()];
    let reason;
    coney.work("q", async (job) => {
      if (job.redelivered) return again.resolve();
      started.resolve();
      await once(job.signal, "abort");
      reason = job.signal.reason.code;
    });
    await started;
    process.kill(childOf(file), "SIGKILL");
    await reconnecting(coney, (error) => /killed by SIGKILL/.test(error.message));
    await again;
    await coney.publish("s", "after");
    assert.deepEqual([reason, (await take(reader)).text()], ["disconnected", "after"]);
  });

  it("keeps trying while the child cannot start, and can be closed meanwhile", async (t) => {
    const file = newFile();
    const link = file + ".binary";
    fs.symlinkSync(binary, link);
    const coney = await opened(t, file, { binary: link });
    const worker = coney.work("q", () => {});
    const breakChild = async () => {
      fs.rmSync(link);
      process.kill(childOf(file), "SIGKILL");
      await reconnecting(coney, (error) => error.code === "start-failed");
    };
    await breakChild();
    await assert.rejects(coney.publish("q", "x"), { code: "disconnected" });
    fs.symlinkSync(binary, link);
    await coney.ready();
    await breakChild();
    await coney.close();
    await worker;
  });

  it("closes after running jobs have finished, and gives back one that does not finish", async (t) => {
    const file = newFile();
    const coney = await opened(t, file);
    await coney.queue("stuck", { "delivery-limit": 0 }); // an attempt that counted would drop the job
    await Promise.all([coney.publish("q", "finishes"), coney.publish("q", "waits"), coney.publish("stuck", "stuck")]);
    const [started, stuck, closing] = [deferred(), deferred(), deferred()];
    coney.work("q", async () => {
      started.resolve();
      await closing;
      await coney.publish("q", "follow-up");
    });
    coney.work("stuck", { grace: 0 }, () => {
      stuck.resolve();
      return new Promise(() => {});
    });
    await Promise.all([started, stuck]);
    await Promise.all([coney.close(), closing.resolve()]);
    const next = await opened(t, file);
    const bodiesIn = async (name) => (await next.browse(name)).messages.map((m) => m.text());
    assert.deepEqual([await bodiesIn("q"), await bodiesIn("stuck")], [["waits", "follow-up"], ["stuck"]]);
  });

  it("keeps Ctrl-C from the child, so that the app can finish its job", async (t) => {
    const file = newFile();
    const app = startApp(t, file, `
      coney.addEventListener("state", () => console.log(coney.state));
      const interrupted = new Promise((resolve) => process.once("SIGINT", () => resolve(void coney.close())));
      await coney.publish("q", "job");
      await coney.work("q", async () => {
        console.log("working");
        await interrupted;
        await new Promise((resolve) => setTimeout(resolve, 100)); // time for a child that got the signal to show it
        await coney.publish("q", "follow-up");
      });`);
    assert.equal(await app.line(), "working");
    process.kill(-app.pid, "SIGINT");
    assert.deepEqual([await app.line(), await app.exited], ["closed", [0, null]]);
    assert.deepEqual((await (await opened(t, file)).browse("q")).messages.map((m) => m.text()), ["follow-up"]);
  });

  for (const ending of ['process.kill(process.pid, "SIGKILL")', "process.exit()"]) {
    it(`leaves no child after ${ending}`, async (t) => {
      const file = newFile();
      await startApp(t, file, `await coney.publish("q", "x".repeat(1 << 20)); await coney.consume("q"); ${ending}`).exited;
      while (!isReleased(file)) await sleep(10, undefined, { signal: t.signal });
      assert.equal((await (await opened(t, file)).call("show-queue", { name: "q" })).ready, 1);
    });
  }

  // Electron shows an asar archive as a folder, so a folder stands for it here.
  it("runs the binary that is unpacked from an asar archive", async () => {
    const resources = newFolder();
    const modules = join(resources, "app.asar", "node_modules");
    fs.cpSync("node_modules/coney", join(modules, "coney"), { recursive: true });
    fs.cpSync(join("node_modules", binaryPackage, "package.json"), join(modules, binaryPackage, "package.json"));
    const packed = require(join(modules, "coney"));
    await assert.rejects(packed.open(newFile()), { code: "start-failed", message: /unpack it from the asar archive/ });
    const unpacked = join(resources, "app.asar.unpacked", "node_modules", binaryPackage);
    fs.mkdirSync(unpacked, { recursive: true });
    fs.symlinkSync(binary, join(unpacked, "coney"));
    await (await packed.open(newFile())).close();
    await (await packed.open(newFile(), { binary: join(modules, binaryPackage, "coney") })).close();
  });
});
