// Keeps an app's background jobs in a file, with coney as a child process and no port.
// Run it with node, in an empty folder, with coney on your PATH.
import { spawn } from "node:child_process";
import { EventEmitter, on, once } from "node:events";
import { createInterface } from "node:readline";

function open(file) {
  const child = spawn("coney", ["serve", "--stdio", "--db", file, "--log-level", "warn"], { stdio: ["pipe", "pipe", "inherit"] });
  const pushes = new EventEmitter();
  const waiting = []; // replies come in the order of their commands
  createInterface({ input: child.stdout }).on("line", (line) => {
    const frame = JSON.parse(line);
    if (frame.op) pushes.emit("push", frame);
    else if (frame.ok) waiting.shift().resolve(frame);
    else waiting.shift().reject(new Error(frame.message));
  });
  child.on("close", () => waiting.forEach(({ reject }) => reject(new Error("coney has stopped"))));
  return {
    pushes: on(pushes, "push"),
    call: (command) =>
      new Promise((resolve, reject) => {
        waiting.push({ resolve, reject });
        child.stdin.write(JSON.stringify(command) + "\n");
      }),
    close: () => once(child.stdin.end() && child, "close"),
  };
}

// One run of the app, which has time for two jobs.
async function launch(...photos) {
  const coney = open("app.db");
  await coney.call({ op: "queue", name: "uploads" });
  for (const body of photos) await coney.call({ op: "publish", name: "uploads", body });
  await coney.call({ op: "consume", name: "uploads", count: 2, drain: true });
  for await (const [push] of coney.pushes) {
    if (push.op !== "msg") break; // a notice that the consumer is done
    console.log(`uploaded ${push.body}`);
    await coney.call({ op: "ack", tag: push.tag });
  }
  await coney.close();
  console.log("closed");
}

await launch("a.jpg", "b.jpg", "c.jpg");
await launch();
