// A Lane runs slow verbs on a connection of their own, since the replies on one connection come in order.
import { connectAgain, session } from "./session.js";

export class Lane {
  #idle = Promise.resolve();

  // The broker finishes a verb even if nobody waits for it. So a lane runs one at a time, and drops a waiting one
  // whose signal has aborted.
  call(verb, fields, signal) {
    const reply = this.#idle.then(() => run(verb, fields, signal));
    this.#idle = reply.then(() => {}, () => {});
    return reply;
  }
}

// If the broker takes no further connection, run uses the console's own.
async function run(verb, fields, signal) {
  signal?.throwIfAborted();
  const client = await connectAgain().catch(() => null);
  try {
    signal?.throwIfAborted();
    return await (client ?? session.client).call(verb, fields);
  } finally {
    client?.close();
  }
}
