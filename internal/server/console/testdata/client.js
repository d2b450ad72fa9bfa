// The cases of TestTheJavaScriptClient. Each gets a client in a vhost of its own, and a way to cut its connection.
const { connect } = await import("/coney.js");

function equal(got, want) {
  const [a, b] = [got, want].map((value) => JSON.stringify(value, (_, v) => (typeof v === "bigint" ? `${v}n` : v)));
  if (a !== b) throw new Error(`got ${a}, want ${b}`);
}

const codeOf = (promise) => promise.then(() => "no error", (error) => error.code);
const upTo = (n) => Array.from({ length: n }, (_, i) => i);
const fill = (c, name, n) => Promise.all(upTo(n).map((i) => c.publish(name, i)));
const take = async (reader) => (await reader.next()).value;
const changed = (c) => new Promise((resolve) => c.addEventListener("state", resolve, { once: true }));

const cases = {
  async "leaving a loop with auto-ack keeps what it has not seen"({ c }) {
    await c.queue("q");
    await fill(c, "q", 50);
    for await (const message of await c.consume("q", { "auto-ack": true })) if (message.json() === 1) break;
    const { ready, unacked } = await c.call("show-queue", { name: "q" });
    equal([ready, unacked], [48, 0]);
  },

  async "a throw returns its message, and only that attempt counts"({ c }) {
    await c.queue("q", { "delivery-limit": 2 });
    await fill(c, "q", 5);
    let failed;
    try {
      for await (failed of await c.consume("q")) throw new Error("the job failed");
    } catch {}
    equal((await c.browse("q")).messages.map((m) => [m.json(), m.deliveries ?? 0]), [[0, 1], [1, 0], [2, 0], [3, 0], [4, 0]]);
    equal(await failed.ack(), false);
  },

  async "a throw returns its message though the client sends nothing more"({ c, other }) {
    await c.queue("q");
    await fill(c, "q", 1);
    try {
      for await (const _ of await c.consume("q")) throw new Error("the job failed");
    } catch {}
    const { value } = await (await other.consume("q")).next();
    equal([value.json(), value.redelivered], [0, true]);
  },

  async "a message can be settled right after a break"({ c }) {
    await c.queue("q");
    await fill(c, "q", 2);
    let first;
    for await (first of await c.consume("q")) break;
    equal(await first.ack(), true);
    equal((await c.browse("q")).messages.map((m) => m.json()), [1]);
  },

  async "a lost connection charges only the message that the loop had"({ c, other, cut }) {
    await c.queue("q", { "delivery-limit": 0 });
    await fill(c, "q", 5);
    const reader = await c.consume("q");
    await take(reader);
    await cut();
    const seen = [];
    for await (const m of reader) if ((await m.ack()) && seen.push(m.json()) === 4) break;
    equal([seen, (await other.call("show-queue", { name: "q" })).ready], [[1, 2, 3, 4], 0]);
  },

  async "a body that JSON would empty is refused, and a bare address will do"({ c }) {
    await c.queue("q");
    for (const body of [new Blob(["x"]), new Map([[1, 2]]), undefined]) equal(await codeOf(c.publish("q", body)), "invalid");
    await c.publish("q", {});
    (await connect(location.origin)).close();
  },

  async "bodies and headers come back as they were sent"({ c }) {
    await c.queue("q");
    await c.publish("q", "héllo", { headers: { big: 2n ** 60n, n: 1 }, "content-type": "text/plain" });
    await c.publish("q", { a: [1] });
    await c.publish("q", Uint8Array.from(upTo(100_000)).subarray(255));
    const [text, object, bytes] = (await c.browse("q")).messages;
    equal([text.text(), text.headers, text["content-type"], object.json()], ["héllo", { big: 2n ** 60n, n: 1 }, "text/plain", { a: [1] }]);
    equal([bytes.body, bytes.bytes().length, [...bytes.bytes().slice(0, 2)]], [undefined, 99_745, [255, 0]]);
  },

  async "errors have the broker's codes"({ c }) {
    equal(await codeOf(c.publish("nowhere", "x")), "not-found");
    equal(await codeOf(c.consume("nowhere")), "not-found");
    equal(await codeOf(connect({ vhost: "nowhere" })), "not-found");
    equal(await codeOf(connect({ user: "a", password: "b" })), "denied");
    await c.queue("q");
    const reader = await c.consume("q");
    await c.call("delete-queue", { name: "q" });
    equal(await codeOf(reader.next()), "not-found");
  },

  async "a stream is read without acknowledgements, and no faster than it is taken"({ c }) {
    await c.stream("s");
    await fill(c, "s", 300);
    const reader = await c.consume("s", { from: "first", drain: true });
    equal((await c.call("consumers")).items[0].delivered <= 256, true);
    const seen = [];
    for await (const m of reader) seen.push(m.json());
    equal(seen, upTo(300));
  },

  async "a stream resumes with nothing lost or repeated"({ c, cut }) {
    await c.stream("s");
    await fill(c, "s", 120);
    const seen = [];
    for await (const m of await c.consume("s", { from: "first", count: 100, prefetch: 10 })) {
      if (seen.push(m.offset) % 30 === 0) await cut();
    }
    equal(seen, upTo(100));
  },

  async "a reader of what is to come gets what came while it was away"({ c, other, cut }) {
    await c.stream("s");
    await c.publish("s", "old");
    const reader = await c.consume("s");
    await cut(() => other.publish("s", "meanwhile"));
    equal((await take(reader)).text(), "meanwhile");
  },

  async "a named consumer resumes after what it acknowledged"({ c, cut }) {
    await c.stream("s");
    await fill(c, "s", 5);
    const reader = await c.consume("s", { from: "first", consumer: "archive" });
    await (await take(reader)).ack();
    await take(reader);
    await cut();
    equal((await take(reader)).offset, 1);
  },

  async "an acknowledgement from before a reconnection settles nothing"({ c, cut }) {
    await c.queue("q");
    await fill(c, "q", 1);
    const reader = await c.consume("q");
    const before = await take(reader);
    await cut();
    const again = await take(reader);
    equal([await before.ack(), again.redelivered, (await c.call("show-queue", { name: "q" })).unacked], [false, true, 1]);
    equal([await again.ack(), (await c.call("show-queue", { name: "q" })).unacked], [true, 0]);
  },

  async "leaving a loop gives back what was not looked at"({ c }) {
    await c.queue("q");
    await fill(c, "q", 10);
    for await (const m of await c.consume("q")) {
      await m.ack();
      break;
    }
    const { ready, unacked, consumers } = await c.call("show-queue", { name: "q" });
    equal([ready, unacked, consumers, (await c.browse("q")).messages[0].redelivered], [9, 0, 0, undefined]);
  },

  async "a subscription is renewed, and ends with the client"({ c, cut }) {
    const reader = await c.subscribe("amq.topic", { key: ["a.*", "b"] });
    await cut();
    await c.publish("a.1", "x", { exchange: "amq.topic" });
    equal((await take(reader)).key, "a.1");
    c.close();
    equal([(await reader.next()).done, c.state, await codeOf(c.ready())], [true, "closed", "closed"]);
  },

  async "a command is never sent twice, or later"({ c, cut }) {
    await c.queue("q");
    const sent = codeOf(c.publish("q", "unanswered"));
    await cut(async () => equal(await codeOf(c.publish("q", "unsent")), "disconnected"));
    equal(await sent, "outcome-unknown");
    equal((await c.call("show-queue", { name: "q" })).ready <= 1, true);
  },
};

async function run(vhost) {
  let socket;
  class Watched extends WebSocket {
    constructor(url) {
      super(url);
      socket = this;
    }
  }
  const admin = await connect();
  await admin.call("create-vhost", { name: vhost });
  const [c, other] = await Promise.all([connect({ vhost, WebSocket: Watched }), connect({ vhost })]);
  const cut = async (meanwhile) => {
    socket.close();
    await changed(c);
    await meanwhile?.();
    await c.ready();
  };
  try {
    await cases[vhost]({ c, other, cut });
  } finally {
    for (const client of [admin, c, other]) client.close();
  }
}
