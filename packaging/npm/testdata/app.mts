// An app that imports the package. packaging/check-npm checks its types, and runs it with and without a bundler.
import assert from "node:assert/strict";
import { ConeyError, giveBack, open, permanent, retryAfter, type Coney, type Job } from "coney";
import { connect } from "coney/client";

async function main() {
  const coney: Coney = await open("esm.db", { outbox: "esm-photos.db", settings: { "max-size": "100MB" } });
  await coney.setQueue("failed");
  await coney.setQueue("jobs", { "dead-letter-key": "failed", "delivery-limit": 3 });
  await coney.publish("jobs", { photo: 1 }, { unique: "photo-1", at: new Date(0) });
  await coney.publish("jobs", { photo: 2 });
  assert.equal((await coney.job("jobs", "photo-1")).state, "ready");
  await coney.schedule("nightly", "0 3 * * *", "jobs", { photo: 0 }, { zone: "Europe/Paris", missed: "skip" });
  assert.deepEqual((await coney.schedules()).map((schedule) => schedule.name), ["nightly"]);
  await coney.deleteSchedule("nightly");

  const done: number[] = [];
  await coney.work("jobs", { concurrency: 2, timeout: "1m", drain: true }, async (job: Job) => {
    const { photo } = job.json<{ photo: number }>();
    if (job.signal.aborted) throw giveBack();
    if (!(await job.extend("2m"))) throw retryAfter("1s");
    if (photo === 2) throw permanent(new Error("not a photo"));
    done.push(photo);
  });
  const { messages } = await coney.browse("failed");
  assert.deepEqual([done, messages.map((m) => m.headers["x-coney-error"])], [[1], ["not a photo"]]);

  coney.work("jobs", (job) => job.reply(job.text().toUpperCase()));
  assert.equal((await coney.request("jobs", "ping", { timeout: "30s" })).text(), "PING");
  await assert.rejects(coney.cancelJob("jobs", "photo-1"), (error) => error instanceof ConeyError && error.code === "not-found");
  await coney.close();
  console.log("done");
}

// This is never called. It fails the check of types if a mistake goes unnoticed.
export async function mistakes(coney: Coney) {
  // @ts-expect-error: there is no such option
  await open("app.db", { outBox: "photos.db" });
  // @ts-expect-error: the worker settles a job
  await coney.work("jobs", (job) => job.ack());
  // @ts-expect-error: there is no such rule
  await coney.schedule("nightly", "0 3 * * *", "jobs", "", { missed: "twice" });
  // @ts-expect-error: only a client with a child has to wait for its end
  (await connect()).close().then(() => {});
}

main();
