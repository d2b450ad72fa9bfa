// The first block of node.md.
import assert from "node:assert/strict";

const printed = [];
console.log = (value) => printed.push(value);

import { open } from "coney"; // or: const { open } = require("coney");

const coney = await open("jobs.db");
await coney.setQueue("thumbnails", { "delivery-limit": 5 });
await coney.publish("thumbnails", { photo: 42 });
await coney.work("thumbnails", { concurrency: 4, drain: true }, async (job) => console.log(job.json()));
await coney.close();

assert.deepEqual(printed, [{ photo: 42 }]);
