// The cases of TestTheJavaScriptClient. Each gets a client in a vhost of its own, and a way to cut its connection.
const { connect, giveBack, permanent, retryAfter } = await import("/coney.js");

function equal(got, want) {
  const [a, b] = [got, want].map((value) => JSON.stringify(value, (_, v) => (typeof v === "bigint" ? `${v}n` : v)));
  if (a !== b) throw new Error(`got ${a}, want ${b}`);
}

const codeOf = (promise) => promise.then(() => "no error", (error) => error.code);
const upTo = (n) => Array.from({ length: n }, (_, i) => i);
const fill = (c, name, n) => Promise.all(upTo(n).map((i) => c.publish(name, i)));
const take = async (reader) => (await reader.next()).value;
const changed = (c) => new Promise((resolve) => c.addEventListener("state", resolve, { once: true }));
const aborted = (job) => new Promise((resolve) => job.signal.addEventListener("abort", resolve));
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const counts = async (c, name) => {
  const { ready, unacked, delayed = 0 } = await c.call("show-queue", { name });
  return { ready, unacked, delayed };
};
const errorsIn = async (c, name) => (await c.browse(name)).messages.map((m) => m.headers["x-coney-error"]);

// withDeadLetters declares the queue q, whose dead letters go to the queue failed.
async function withDeadLetters(c, options) {
  await c.queue("failed");
  await c.queue("q", { "dead-letter-key": "failed", ...options });
}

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

  async "workers share jobs evenly, and none runs more than its concurrency"({ c, other }) {
    await c.queue("q");
    const [running, most, done] = [[0, 0], [0, 0], []];
    const [allBusy, allDone] = [Promise.withResolvers(), Promise.withResolvers()];
    const workers = [c, other].map((client, i) => client.work("q", { concurrency: 3 }, async (job) => {
      most[i] = Math.max(most[i], ++running[i]);
      if (running[0] + running[1] === 6) allBusy.resolve();
      await allBusy.promise;
      running[i]--;
      if (done.push(job.json()) === 40) allDone.resolve();
    }));
    await fill(c, "q", 40);
    await allDone.promise;
    await Promise.all([c.stopWorkers(), other.stopWorkers(), ...workers]);
    equal([most, done.sort((a, b) => a - b), await counts(c, "q")], [[3, 3], upTo(40), { ready: 0, unacked: 0, delayed: 0 }]);
  },

  async "a job that throws is retried, and its last error stays with the dead letter"({ c }) {
    await withDeadLetters(c, { "delivery-limit": 1 });
    await c.publish("q", "x");
    const seen = [];
    let attempts = 0;
    c.work("q", { onError: (error, job) => seen.push([error.message, job.text()]) }, () => {
      throw new Error(`attempt ${++attempts}`);
    });
    const dead = await take(await c.consume("failed"));
    equal([dead.headers["x-coney-error"], seen], ["attempt 2", [["attempt 1", "x"], ["attempt 2", "x"]]]);
  },

  async "whatever is thrown gives a text"({ c }) {
    await withDeadLetters(c, { "delivery-limit": 0 });
    const loop = Object.create(null);
    loop.cause = loop;
    const thrown = ["text", undefined, { status: 500 }, new RangeError(), loop, new Error("😀".repeat(500_000))];
    await fill(c, "q", thrown.length);
    await c.work("q", { drain: true }, (job) => Promise.reject(thrown[job.json()]));
    const errors = await errorsIn(c, "failed");
    equal(errors.slice(0, 5), ["text", "undefined", '{"status":500}', "RangeError", "the job failed with a value that has no text"]);
    equal(errors[5].startsWith("😀😀"), true);
  },

  async "a handler can fail for good, retry later, or give its job back"({ c }) {
    await withDeadLetters(c, { "delivery-limit": 1 });
    for (const body of ["permanent", "wrapped", "later", "back", "too late", "acks"]) await c.publish("q", body);
    let givenBack = 0;
    await c.work("q", { drain: true }, async (job) => {
      if (job.text() === "permanent") throw permanent(new Error("corrupt"));
      if (job.text() === "wrapped") throw new Error("outer", { cause: permanent("inner") });
      if (job.text() === "later") throw retryAfter("1h");
      if (job.text() === "back" && ++givenBack <= 5) throw giveBack();
      if (job.text() === "too late" && !job.redelivered) throw retryAfter("9999d"); // refused, so it is retried as usual
      if (job.text() === "acks") await job.ack().catch((error) => Promise.reject(permanent(error.code)));
    });
    equal([await errorsIn(c, "failed"), givenBack, (await counts(c, "q")).unacked], [["corrupt", "outer", "invalid"], 6, 0]);
    const { items } = await c.call("delayed", { name: "q" });
    equal(items.filter((item) => Date.parse(item.due) > Date.now() + 3_000_000).map((item) => item.body), ["later"]);
  },

  async "a timeout aborts a job, unless the job extends it"({ c }) {
    await withDeadLetters(c, { "delivery-limit": 0 });
    for (const body of ["extends", "hangs"]) await c.publish("q", body);
    const timedOut = Promise.withResolvers();
    await c.work("q", { concurrency: 2, timeout: 20, drain: true }, async (job) => {
      if (job.text() === "extends") {
        equal(await job.extend("30d"), true);
        await timedOut.promise;
        await sleep(20);
        return job.signal.throwIfAborted();
      }
      await aborted(job);
      timedOut.resolve();
      throw new DOMException("aborted", "AbortError");
    });
    equal(await errorsIn(c, "failed"), ["the job timed out after 20 ms"]);
  },

  async "a worker goes on after the queue's ack-timeout has taken its job"({ c }) {
    await c.queue("q", { "ack-timeout": 50 });
    await c.publish("q", "x");
    const reason = await new Promise((resolve) => {
      let first;
      c.work("q", (job) => (first ? resolve(first.signal.reason.code) : aborted((first = job))));
    });
    equal(reason, "limit");
  },

  async "a stopped worker finishes what it can in its grace, and gives back the rest uncharged"({ c }) {
    await c.queue("q", { "delivery-limit": 0 }); // an attempt that counted would drop its job
    await fill(c, "q", 3);
    const stop = new AbortController();
    const reasons = [];
    await c.work("q", { concurrency: 2, grace: 20, signal: stop.signal }, async (job) => {
      if (job.json() === 0) return new Promise((resolve) => stop.signal.addEventListener("abort", resolve));
      stop.abort();
      await aborted(job);
      reasons.push(job.signal.reason.code);
      throw new Error("interrupted");
    });
    equal([reasons, (await c.browse("q")).messages.map((m) => m.json())], [["closed"], [1, 2]]);
    await c.work("q", { signal: stop.signal }, () => {});
    equal((await counts(c, "q")).ready, 2);
  },

  async "a lost connection aborts a job, which runs again only after its handler has ended"({ c, cut }) {
    await c.queue("q");
    await fill(c, "q", 1);
    const events = [];
    await c.work("q", { drain: true }, async (job) => {
      if (events.push("start") > 1) return;
      await cut();
      await c.call("ping");
      events.push(job.signal.reason.code, await job.extend(1000));
    });
    equal([events, await counts(c, "q")], [["start", "disconnected", false, "start"], { ready: 0, unacked: 0, delayed: 0 }]);
  },

  async "a worker fails with its cause"({ c }) {
    await c.queue("q");
    const idle = () => {};
    equal(await codeOf(c.work("nowhere", idle)), "not-found");
    for (const options of [{ concurrency: 0 }, { timeout: "soon" }, { grace: -1 }, { signal: {} }, { prefetch: 1 }]) {
      equal(await codeOf(c.work("q", options, idle)), "invalid");
    }
    equal(await codeOf(c.work("q", {})), "invalid");
    await c.publish("q", "x");
    equal(await codeOf(c.work("q", () => c.call("delete-queue", { name: "q" }))), "not-found");
  },

  async "closing the client ends its workers"({ c }) {
    await c.queue("q");
    await c.publish("q", "x");
    let signal;
    await c.work("q", (job) => {
      signal = job.signal;
      c.close();
    });
    equal([signal.aborted, await codeOf(c.work("q", () => {}))], [true, "closed"]);
  },

  async "a unique job is found, and cancelled while it waits or runs"({ c, other }) {
    await c.queue("q");
    const at = new Date(Date.now() + 3_600_000);
    await c.publish("q", "later", { unique: "a", at });
    equal((await c.publish("q", "again", { unique: "a" })).duplicate, true);
    const { state, due, message } = await c.job("q", "a");
    equal([state, Math.abs(new Date(due) - at) < 1000, message.text()], ["delayed", true, "later"]);
    equal([await c.cancelJob("q", "a"), await codeOf(c.job("q", "a"))], [{ state: "delayed" }, "not-found"]);
    for (const at of [new Date("never"), NaN]) equal(await codeOf(c.publish("q", "x", { at })), "invalid");

    await c.publish("q", "now", { unique: "a", at: new Date(0) });
    const seen = [];
    await c.work("q", { drain: true }, async (job) => {
      const [{ state }] = await Promise.all([other.cancelJob("q", "a"), aborted(job)]);
      seen.push(state, job.signal.reason.code);
      throw job.signal.reason;
    });
    equal([seen, await counts(c, "q")], [["running", "cancelled"], { ready: 0, unacked: 0, delayed: 0 }]);
  },

  async "each request gets its own reply, also after a reconnection"({ c, other, cut }) {
    await c.queue("q");
    other.work("q", { concurrency: 5 }, (job) => job.reply(2 * job.json()));
    const ask = async (n) => (await c.request("q", n)).json();
    equal(await Promise.all(upTo(20).map(ask)), upTo(20).map((n) => 2 * n));
    await cut();
    equal(await ask(21), 42);
  },

  async "a request that gets no reply says why"({ c, other, cut }) {
    await c.queue("q");
    equal(await codeOf(c.request("nowhere", "x")), "not-found");
    equal(await codeOf(c.request("key", "x", { exchange: "amq.direct" })), "not-found");
    equal(await codeOf(c.request("q", "x", { "reply-to": "q" })), "invalid");
    await c.queue("unread");
    equal(await codeOf(c.request("unread", "x", { timeout: 10 })), "timeout");
    const stop = new AbortController();
    const abandoned = c.request("unread", "x", { signal: stop.signal });
    stop.abort({ code: "mine" });
    equal(await codeOf(abandoned), "mine");

    const lost = codeOf(c.request("q", "x"));
    const reader = await other.consume("q");
    await take(reader);
    await cut();
    equal(await lost, "outcome-unknown");
    await c.publish("q", "of a requester that has gone", { "reply-to": "amq.rabbitmq.reply-to.gone" });
    await (await take(reader)).reply("dropped");
    await c.publish("q", "no request");
    equal(await codeOf((await take(reader)).reply("x")), "invalid");
  },

  async "schedules are set, listed and deleted"({ c }) {
    await c.queue("q");
    const { next } = await c.schedule("nightly", "30 3 * * *", "q", { tidy: true }, { zone: "Asia/Tokyo", missed: "skip" });
    equal(new Date(next).toISOString().slice(11, 16), "18:30");
    equal((await c.schedules()).map((s) => [s.name, s.cron, s.target, s.zone, s.missed, s.next]), [["nightly", "30 3 * * *", "q", "Asia/Tokyo", "skip", next]]);
    equal(await codeOf(c.schedule("bad", "every night", "q")), "invalid");
    await c.deleteSchedule("nightly");
    equal(await c.schedules(), []);
  },

  async "an update leaves exactly its options, and keeps the messages"({ c }) {
    await c.setQueue("q", { "max-length": 5 });
    await c.publish("q", "x");
    await c.setQueue("q", { "delivery-limit": 3 });
    await c.queue("q", { "delivery-limit": 3 }); // this would be a conflict with any other options
    await c.setStream("s", { "max-length": 5 });
    await c.setStream("s", { "max-age": "1d" });
    await c.stream("s", { "max-age": "1d" });
    equal((await counts(c, "q")).ready, 1);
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
