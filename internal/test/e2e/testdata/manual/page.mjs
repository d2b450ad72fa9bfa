// The blocks of javascript.md and embedding.md that consume, request and subscribe.
import assert from "node:assert/strict";

const printed = [];
console.log = (value) => printed.push(value);

import { connect } from "http://127.0.0.1:15672/coney.js";

const coney = await connect();
await coney.queue("jobs");
await coney.publish("jobs", { resize: 42 });

for await (const message of await coney.consume("jobs")) {
  console.log(message.json());
  await message.ack();
  break;
}

await coney.queue("sizes");
coney.work("sizes", (job) => job.reply({ bytes: job.bytes().length }));

const reply = await coney.request("sizes", "hello", { timeout: "5s" });
console.log(reply.json());

assert.deepEqual(printed, [{ resize: 42 }, { bytes: 5 }]);

// The subscription gets an event as soon as it is live, and the page closes once it has shown that event.
await coney.exchange("progress", { type: "topic" });
const subscribe = coney.subscribe.bind(coney);
coney.subscribe = async (exchange) => {
  const events = await subscribe(exchange);
  await coney.publish("backup", "a.jpg", { exchange });
  return events;
};
const status = {
  set textContent(text) {
    assert.equal(text, "a.jpg");
    process.exit(0);
  },
};
for await (const event of await coney.subscribe("progress")) status.textContent = event.text();
assert.fail("the subscription ended without an event");
