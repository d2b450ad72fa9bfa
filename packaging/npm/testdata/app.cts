// An app that requires the package. packaging/check-npm checks its types, and runs it with and without a bundler.
import assert = require("node:assert/strict");
import library = require("coney");

async function main() {
  const coney: library.Coney = await library.open("commonjs.db");
  await coney.setQueue("jobs");
  await coney.publish("jobs", "resize");
  const attempts: string[] = [];
  await coney.work("jobs", { drain: true }, (job) => {
    if (attempts.push(job.text()) === 1) throw library.giveBack();
  });
  assert.deepEqual(attempts, ["resize", "resize"]);
  // @ts-expect-error: concurrency is a number
  await assert.rejects(coney.work("jobs", { concurrency: "many" }, () => {}), library.ConeyError);
  await coney.close();
  console.log("done");
}

main();
