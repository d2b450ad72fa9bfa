// The worker of javascript.md. Each job's body is the status with which its upload is answered.
import assert from "node:assert/strict";

const app = await connect();
await app.queue("failed");
await app.queue("uploads", { "dead-letter-key": "failed" });
for (const status of ["200", "400", "429"]) await app.publish("uploads", status);

let uploads = 0;
async function fetch(path, { body }) {
  if (++uploads === 3) coney.stopWorkers();
  return new Response(null, { status: Number(new TextDecoder().decode(body)) });
}

import { connect, permanent, retryAfter } from "http://127.0.0.1:15672/coney.js";

const coney = await connect();
await coney.work("uploads", { concurrency: 4, timeout: "1m" }, async (job) => {
  const response = await fetch("/upload", { method: "POST", body: job.bytes(), signal: job.signal });
  if (response.status === 429) throw retryAfter("30s", "the server is busy");
  if (response.status === 400) throw permanent("the server refused the photo");
  if (!response.ok) throw new Error(response.statusText);
});

const bodies = (page) => page.messages.map((message) => message.text());
assert.deepEqual(bodies(await app.browse("failed")), ["400"]);
assert.equal((await app.call("show-queue", { name: "uploads" })).delayed, 1);
app.close();
coney.close();
