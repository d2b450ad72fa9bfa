// A client for coney's WebSocket protocol, with no dependencies. coney.d.ts has its types.

const defaultPrefetch = 256;
// A WebSocket has no flow control, so a live subscription is ended once this many messages are unread.
const maxUnread = 100_000;
const heartbeat = 30_000;
const maxRetryDelay = 5000;
// A link that ends sooner than this counts as a failed attempt, so a broker that keeps crashing is tried ever less often.
const steadyLinkAge = 1000;
const defaultRequestTimeout = 30_000;
const defaultGrace = 10_000;
// Nothing can stop a handler that ignores its signal, so a stopping worker waits only this long after it has aborted one.
const abortTimeout = 1000;
// A worker may get a job straight back that it has given back, so it pauses in between.
const giveBackDelay = 100;
const maxErrorLength = 4096;
// In Node, Buffer converts a large body to and from base64 many times faster than btoa and atob.
const NodeBuffer = globalThis.Buffer;

export class ConeyError extends Error {
  constructor(code, message) {
    super(message);
    this.name = "ConeyError";
    this.code = code;
  }
}

export async function connect(options = {}) {
  if (typeof options === "string" || options instanceof URL) options = { url: options };
  if (!options.WebSocket && !globalThis.WebSocket) throw new ConeyError("invalid", "this runtime has no WebSocket: pass the one of the ws package as an option");
  const client = new Client(options);
  await client.ready();
  return client;
}

// parse turns integers beyond 2^53 into BigInts, and stringify turns them back. Both need a runtime with JSON.rawJSON.
function parse(text) {
  if (!JSON.rawJSON || !/[:,[]-?\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value);
}

const stringify = (command) =>
  JSON.stringify(command, (_, value) => (typeof value === "bigint" && JSON.rawJSON ? JSON.rawJSON(String(value)) : value));

function encodeBody(body) {
  if (typeof body === "string") return { body };
  if (!ArrayBuffer.isView(body) && !(body instanceof ArrayBuffer)) {
    // JSON.stringify would lose the content of a Blob, a Map, an Error or a promise, so they are refused.
    const [text, kind] = [stringify(body), Object.prototype.toString.call(body).slice(8, -1)];
    if (text === undefined || (text === "{}" && kind !== "Object")) throw new ConeyError("invalid", `a body is text, bytes or JSON, not ${kind}`);
    return { body: text };
  }
  const bytes = ArrayBuffer.isView(body) ? new Uint8Array(body.buffer, body.byteOffset, body.byteLength) : new Uint8Array(body);
  if (NodeBuffer) return { body_base64: NodeBuffer.from(bytes).toString("base64") };
  let binary = "";
  for (let i = 0; i < bytes.length; i += 8192) binary += String.fromCharCode(...bytes.subarray(i, i + 8192));
  return { body_base64: btoa(binary) };
}

// encodeMessage returns the fields of a PUBLISH or a SCHEDULE.
function encodeMessage(body, options) {
  // JSON would turn such a time into null, and the message would be delivered at once.
  if (options?.at != null && stringify(options.at) === "null") throw new ConeyError("invalid", `at is not a time: ${options.at}`);
  return { ...options, ...encodeBody(body) };
}

const durationUnits = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

// milliseconds reads a duration as the broker does.
function milliseconds(what, duration) {
  if (duration === "0") return 0;
  if (Number.isFinite(duration) && duration >= 0) return Math.ceil(duration);
  if (typeof duration !== "string" || !/^(\d+(\.\d+)?(ms|s|m|h|d))+$/.test(duration)) {
    throw new ConeyError("invalid", `${what} must be milliseconds, or a duration such as "30s", and ${String(duration)} is not`);
  }
  const parts = [...duration.matchAll(/([\d.]+)([a-z]+)/g)];
  return Math.ceil(parts.reduce((sum, [, count, unit]) => sum + count * durationUnits[unit], 0));
}

// A Timer runs an action after a delay of any length. setTimeout alone runs it at once if the delay is over 24 days.
class Timer {
  #due;
  #timeout;

  constructor(delay, action) {
    this.#due = performance.now() + delay;
    const wait = () => {
      this.#timeout = setTimeout(check, Math.min(Math.max(this.#due - performance.now(), 0), 2 ** 31 - 1));
    };
    const check = () => (performance.now() < this.#due ? wait() : action());
    wait();
  }

  // extend makes the action run no sooner than this long from now.
  extend(delay) { this.#due = Math.max(this.#due, performance.now() + delay); }
  stop() { clearTimeout(this.#timeout); }
}

// A Link is one WebSocket connection. Refs, consumer names and delivery tags are valid only on their own link.
class Link {
  readers = new Map();
  #socket;
  #waiting = new Map();
  #deferred = [];
  #refs = 0;
  #heard = true;
  #timer;
  #cause;
  #end;

  constructor(url, Socket) {
    this.#socket = new Socket(url);
    this.ended = new Promise((resolve) => (this.#end = resolve));
    this.opened = new Promise((resolve, reject) => {
      this.#socket.onopen = resolve;
      this.ended.then(reject);
    });
    this.#socket.onmessage = (event) => this.#receive(parse(event.data));
    this.#socket.onclose = this.#socket.onerror = () => this.close();
    this.#timer = setInterval(() => {
      if (!this.#heard) return this.close();
      this.#heard = false;
      this.send({ op: "ping" }).catch(() => {});
    }, heartbeat);
  }

  // send resolves to the command's reply. accept, if given, is called with the reply before any later frame is handled.
  send(command, accept) {
    this.#runDeferred();
    return new Promise((resolve, reject) => {
      if (this.#socket.readyState !== 1) throw new ConeyError("disconnected", "not connected to the broker");
      // ref is the first member, because the broker reads only the start of a command that is too long.
      const ref = ++this.#refs;
      this.#socket.send(stringify(Object.assign({ ref }, command, { ref })));
      this.#waiting.set(ref, { resolve, reject, accept });
    });
  }

  // defer runs an action before the next command is sent, or else in the next turn of the event loop.
  defer(action) {
    this.#deferred.push(action);
    setTimeout(() => this.#runDeferred());
  }

  #runDeferred() { for (const action of this.#deferred.splice(0)) action(); }

  #receive(frame) {
    this.#heard = true;
    const { ref, ok, ...reply } = frame;
    const waiting = this.#waiting.get(ref);
    this.#waiting.delete(ref);
    if (waiting && ok) {
      waiting.accept?.(reply);
      waiting.resolve(reply);
    } else if (waiting) {
      waiting.reject(new ConeyError(frame.code, frame.message));
    } else if (ok === false || frame.notice === "closed") {
      this.#cause = new ConeyError(frame.code, frame.message);
    } else {
      this.readers.get(frame.consumer)?.receive(frame);
    }
  }

  close() {
    this.#runDeferred();
    clearInterval(this.#timer);
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.onerror = () => {};
    this.#socket.close();
    const unknown = new ConeyError("outcome-unknown", "the connection ended before the broker answered");
    for (const { reject } of this.#waiting.values()) reject(this.#cause?.code === "denied" ? this.#cause : unknown);
    this.#waiting.clear();
    for (const reader of this.readers.values()) reader.lose();
    this.readers.clear();
    this.#end(this.#cause ?? new ConeyError("disconnected", "the broker cannot be reached"));
  }
}

export class Message {
  #settle;
  #client;

  constructor(fields, settle = async () => false, client = undefined) {
    const { op, consumer, tag, start, ...rest } = fields;
    Object.assign(this, { exchange: "", key: "", headers: {} }, rest);
    this.#settle = settle;
    this.#client = client;
  }

  bytes() {
    if (this.body !== undefined) return new TextEncoder().encode(this.body);
    if (NodeBuffer) return new Uint8Array(NodeBuffer.from(this.body_base64, "base64"));
    const binary = atob(this.body_base64);
    const bytes = new Uint8Array(binary.length);
    for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
    return bytes;
  }

  text() { return this.body ?? new TextDecoder().decode(this.bytes()); }
  json() { return JSON.parse(this.text()); }
  ack() { return this.#settle("ack"); }
  nack(options) { return this.#settle("nack", options); }
  reject(options) { return this.#settle("reject", options); }
  async extend(duration) { return this.#settle("extend", { by: milliseconds("the extension", duration) }); }

  async reply(body, options) {
    if (!this["reply-to"]) throw new ConeyError("invalid", "the message has no reply-to, so it is not a request");
    if (!this.#client) throw new ConeyError("invalid", "only a message from consume, subscribe or work can be replied to");
    try {
      await this.#client.publish(this["reply-to"], body, { ...options, "correlation-id": this["correlation-id"] });
    } catch (error) {
      const requesterHasGone = error.code === "not-found" && this["reply-to"].startsWith("amq.rabbitmq.reply-to");
      if (!requesterHasGone) throw error;
    }
  }
}

const isLoss = (error) => error.code === "disconnected" || error.code === "outcome-unknown";

// settle resolves to false if the link was lost. The broker has then requeued the message.
const settle = (link, command) => link.send(command).then(() => true, (error) => (isLoss(error) ? false : Promise.reject(error)));

// A Reader is a consumer or a subscription. It resumes on the new link after a reconnection.
class Reader {
  #autoAck;
  #client;
  #command;
  #forget;
  #link;
  #name;
  #unread = [];
  #returnCurrent; // nacks the message that the loop is handling, unless that has been settled
  #received = 0;
  #paced = false; // true for a stream reader with no name or group, whose acknowledgements are only flow control
  #ended = false;
  #cancelled = false;
  #error;
  #wakers = [];

  // auto-ack is done here and not by the broker, which would lose the prefetched messages when the loop is left.
  constructor(client, { "auto-ack": autoAck, ...command }, forget) {
    this.#client = client;
    this.#autoAck = autoAck;
    this.#command = command;
    this.#forget = forget;
  }

  get #needsAcks() { return this.#command.op === "consume"; }

  async start(link) {
    const command = { ...this.#command };
    if (command.count && (command.count -= this.#received) <= 0) return this.end();
    await link.send(command, (reply) => {
      [this.#link, this.#name] = [link, reply.consumer];
      link.readers.set(reply.consumer, { receive: (frame) => this.#receive(link, frame), lose: () => this.#lose() });
      this.#paced = reply.offset !== undefined && !command.consumer && !command.group;
      if (this.#paced) this.#command.from = reply.offset;
    });
    if (this.#cancelled) await this.cancel(); // it was cancelled while it was being resumed
  }

  // resume retries while the consumer's name is locked. The broker keeps the name until it notices that the old connection is gone.
  async resume(link, deadline = Date.now() + 3 * heartbeat) {
    try {
      if (!this.#ended) await this.start(link);
    } catch (error) {
      if (error.code === "locked" && Date.now() < deadline) setTimeout(() => this.resume(link, deadline), 1000);
      else if (!isLoss(error) && error.code !== "closed") this.end(error);
    }
  }

  #receive(link, frame) {
    if (frame.op === "msg") {
      if (this.#paced) this.#command.from = frame.offset + 1;
      this.#received++;
      this.#unread.push({ link, frame });
      if (this.#command.op === "subscribe" && this.#unread.length === maxUnread) {
        this.#error = new ConeyError("limit", `${maxUnread} messages of the subscription are unread`);
        this.cancel().catch(() => {});
      }
      this.#wake();
    } else if (frame.notice === "done" || frame.notice === "cancelled") {
      link.readers.delete(frame.consumer);
      this.end(frame.code && new ConeyError(frame.code, frame.message));
    }
  }

  // The broker redelivers unacknowledged messages, so the unread ones are dropped when the link is lost.
  #lose() {
    if (this.#needsAcks && !this.#paced) this.#received -= this.#unread.splice(0).length;
  }

  #wake() { for (const wake of this.#wakers.splice(0)) wake(); }

  end(error) {
    this.#ended = true;
    this.#error ??= error;
    this.#forget(this);
    this.#wake();
  }

  async next() {
    while (!this.#unread.length && !this.#ended) await new Promise((resolve) => this.#wakers.push(resolve));
    if (this.#cancelled || !this.#unread.length) {
      if (this.#error) throw this.#error;
      return { done: true, value: undefined };
    }
    const { link, frame } = this.#unread.shift();
    const send = (op, options) => settle(link, { ...options, op, tag: frame.tag });
    if (!this.#needsAcks || this.#paced || this.#autoAck) {
      if (this.#needsAcks) send("ack").catch(() => {});
      return { done: false, value: new Message(frame, async () => true, this.#client) };
    }
    // Report the attempt first, so that it counts even if the message crashes this program.
    // If the report fails, the broker has requeued the message, so it is skipped here.
    if (frame.start && !(await send("start").catch(() => false))) {
      this.#received--;
      return this.next();
    }
    let state = "held";
    const answer = async (op, options) => {
      if (state === "returned") return false;
      if (op !== "extend") state = "settled";
      return send(op, options);
    };
    this.#returnCurrent = () => link.defer(() => {
      if (state !== "held") return;
      state = "returned";
      send("nack").catch(() => {}); // this fails only if the broker has taken the message back already
    });
    return { done: false, value: new Message(frame, answer, this.#client) };
  }

  async cancel() {
    this.#cancelled = true;
    this.end();
    const [link, consumer] = [this.#link, this.#name];
    // The consumer may have ended meanwhile, and then there is nothing to cancel.
    if (link.readers.has(consumer)) await link.send({ op: "cancel", consumer }).catch(() => {});
    link.readers.delete(consumer);
    const unread = this.#unread.splice(0);
    const back = this.#paced ? { op: "ack" } : { op: "nack", unseen: true };
    if (this.#needsAcks) await Promise.all(unread.map(({ link, frame }) => settle(link, { ...back, tag: frame.tag })));
  }

  // A for-await loop calls this when it is left by a throw, a break or a return. JavaScript does not say which.
  // The nack is deferred, so that the code after a break can still settle the message.
  async return() {
    try {
      await this.cancel();
    } finally {
      this.#returnCurrent?.();
    }
    return { done: true, value: undefined };
  }

  [Symbol.asyncIterator]() { return this; }
}

// A Requester sends requests on one link, and matches the replies to them.
class Requester {
  #link;
  #address;
  #waiting = new Map(); // by correlation id
  #requests = 0;

  constructor(link) { this.#link = link; }

  async request(name, message, timeout, signal) {
    signal?.throwIfAborted();
    const id = String(++this.#requests);
    const answered = new Promise((resolve, reject) => this.#waiting.set(id, { resolve, reject }));
    const { reject } = this.#waiting.get(id);
    const timer = new Timer(timeout, () => reject(new ConeyError("timeout", `no reply came within ${timeout} ms`)));
    const abort = () => reject(signal.reason);
    signal?.addEventListener("abort", abort);
    this.#publish({ ttl: timeout, ...message, name, "correlation-id": id }).catch(reject);
    try {
      return await answered;
    } finally {
      this.#waiting.delete(id);
      timer.stop();
      signal?.removeEventListener("abort", abort);
    }
  }

  async #publish(request) {
    const { address } = await (this.#address ??= this.#listen());
    const { routed, duplicate } = await this.#link.send({ ...request, op: "publish", "reply-to": address });
    if (routed === false) throw new ConeyError("not-found", "the request was routed nowhere");
    if (duplicate) throw new ConeyError("conflict", "the request is a duplicate, so it will get no reply");
  }

  async #listen() {
    const fail = (error) => {
      this.#address = undefined;
      for (const { reject } of this.#waiting.values()) reject(error);
    };
    const receive = (frame) => {
      if (frame.op === "msg") this.#waiting.get(frame["correlation-id"])?.resolve(new Message(frame));
      else if (frame.notice === "cancelled") fail(new ConeyError(frame.code, frame.message));
    };
    const lose = () => fail(new ConeyError("outcome-unknown", "the connection ended before the reply came"));
    try {
      return await this.#link.send({ op: "replies" }, ({ consumer }) => this.#link.readers.set(consumer, { receive, lose }));
    } catch (error) {
      this.#address = undefined;
      throw error;
    }
  }
}

// An error with this property says how its job is settled. The symbol is the same in every copy of this module.
const settlement = Symbol.for("coney.settlement");

const settledBy = (command, cause) => Object.assign(new Error(errorText(cause), { cause }), { [settlement]: command });

export function permanent(error = "the job failed for good") { return settledBy({ op: "reject" }, error); }
export function retryAfter(delay, error = "the job asked for a retry") { return settledBy({ op: "nack", delay: milliseconds("the delay", delay) }, error); }
export function giveBack() { return settledBy({ op: "nack", uncharged: true }, "the job was given back"); }

function errorText(error) {
  try {
    const text = error?.message || (typeof error === "object" && !(error instanceof Error) ? stringify(error) : error);
    return String(text).slice(0, maxErrorLength);
  } catch {
    return "the job failed with a value that has no text";
  }
}

// settlementOf returns the command for a job that has thrown this error. The error may have a settlement among its causes.
function settlementOf(error) {
  const seen = new Set();
  let cause = error;
  for (; cause && !cause[settlement] && !seen.has(cause); cause = cause.cause) seen.add(cause);
  const command = cause?.[settlement] ?? { op: "nack" };
  return command.uncharged ? command : { ...command, error: errorText(error) };
}

// An Attempt is one run of a worker's handler.
class Attempt {
  #link;
  #controller = new AbortController();
  #timer;
  #interrupted = false; // the worker's grace has ended, so a failure is not the job's fault

  constructor(client, link, frame, timeout) {
    this.#link = link;
    this.tag = frame.tag;
    this.job = new Message(frame, (op, options) => this.#command(op, options), client);
    Object.defineProperty(this.job, "signal", { value: this.#controller.signal });
    if (timeout) this.#timer = new Timer(timeout, () => this.abort(new ConeyError("timeout", `the job timed out after ${timeout} ms`)));
  }

  async #command(op, options) {
    if (op !== "extend") throw new ConeyError("invalid", `a job has no ${op}(): return from its handler, or throw`);
    if (this.job.signal.aborted) return false;
    this.#timer?.extend(options.by);
    return settle(this.#link, { ...options, op, tag: this.tag });
  }

  // run resolves once the handler has ended and the job is settled.
  async run(handler, onError) {
    let command = { op: "ack" };
    try {
      await handler(this.job);
    } catch (thrown) {
      // Many functions throw a bare AbortError, while the signal's reason says what happened.
      const error = thrown?.name === "AbortError" ? this.job.signal.reason ?? thrown : thrown;
      command = this.#commandFor(error);
      if (!command.uncharged) queueMicrotask(() => onError?.(error, this.job));
      else if (!this.job.signal.aborted) await new Promise((resolve) => setTimeout(resolve, giveBackDelay));
    }
    await this.#settle(command);
  }

  #commandFor(error) {
    const command = settlementOf(error);
    const { reason } = this.job.signal;
    if (command.op === "reject" || command.uncharged) return command;
    if (this.#interrupted || reason?.code === "cancelled") return settlementOf(giveBack());
    return reason?.code === "timeout" && error !== reason ? { ...command, error: `${reason.message}: ${command.error}` } : command;
  }

  abort(reason) { this.#controller.abort(reason); }

  interrupt() {
    if (this.job.signal.aborted) return;
    this.#interrupted = true;
    this.abort(new ConeyError("closed", "the worker has stopped, and its grace period has ended"));
  }

  // abandon settles the job although its handler still runs.
  abandon() { return this.#settle(this.#commandFor(this.job.signal.reason)); }

  async #settle(command) {
    this.#timer?.stop();
    try {
      await settle(this.#link, { ...command, tag: this.tag });
    } catch (refusal) {
      // A job that stayed unsettled would keep its place in the prefetch for good. The nack fails too if the broker has
      // taken the job back, and then there is nothing left to do.
      await this.#link.send({ op: "nack", tag: this.tag, error: refusal.message }).catch(() => {});
    }
  }
}

function readWorkOptions({ concurrency = 1, timeout = 0, grace = defaultGrace, drain = false, signal, onError, ...unknown }) {
  for (const name of Object.keys(unknown)) throw new ConeyError("invalid", `work has no option "${name}"`);
  if (!Number.isInteger(concurrency) || concurrency < 1) throw new ConeyError("invalid", "concurrency must be a whole number, and at least 1");
  if (signal !== undefined && !signal?.addEventListener) throw new ConeyError("invalid", "signal must be an AbortSignal");
  if (onError !== undefined && typeof onError !== "function") throw new ConeyError("invalid", "onError must be a function");
  return { concurrency, timeout: milliseconds("timeout", timeout), grace: milliseconds("grace", grace), drain, signal, onError };
}

// A Worker runs a handler for each job of a queue. Its prefetch is its concurrency, so it starts every job that it gets.
class Worker {
  #client;
  #name;
  #options;
  #handler;
  #link; // the link to consume on, or undefined while there is none
  #attempts = new Set();
  #finished = false; // no further consumer is needed
  #stopping = false;
  #graceTimer;
  #error;
  #wake = () => {};

  constructor(client, link, name, options, handler) {
    if (typeof handler !== "function") throw new ConeyError("invalid", "work needs a function to handle the jobs");
    [this.#client, this.#link, this.#name, this.#handler] = [client, link, name, handler];
    this.#options = readWorkOptions(options);
    this.ended = this.#run();
  }

  resume(link) {
    this.#link = link;
    this.#wake();
  }

  // stop starts no further job, and aborts those that still run after the grace period.
  stop() {
    if (!this.#stopping) this.#stopWithin(this.#options.grace);
  }

  // end stops with no grace period. With an error, the worker fails.
  end(error) {
    this.#error ??= error;
    this.#stopWithin(0);
  }

  #stopWithin(grace) {
    this.#stopping = this.#finished = true;
    this.#graceTimer?.stop();
    this.#graceTimer = new Timer(grace, () => {
      this.#graceTimer = new Timer(abortTimeout, () => {
        for (const attempt of this.#attempts) attempt.abandon().then(() => this.#forget(attempt));
      });
      for (const attempt of this.#attempts) attempt.interrupt();
    });
    this.#wake();
  }

  async #until(condition) {
    while (!condition()) await new Promise((resolve) => (this.#wake = resolve));
  }

  async #run() {
    const { signal } = this.#options;
    const stop = () => this.stop();
    signal?.addEventListener("abort", stop);
    if (signal?.aborted) stop();
    while (!this.#finished) {
      await this.#until(() => this.#link || this.#finished);
      const link = this.#link;
      if (!this.#finished) await this.#consume(link).catch((error) => this.#fail(link, error));
    }
    signal?.removeEventListener("abort", stop);
    this.#graceTimer?.stop();
    if (this.#error) throw this.#error;
  }

  // consume runs one consumer, and resolves once the consumer and all its handlers have ended.
  async #consume(link) {
    let [live, hadJobs] = [true, false];
    const endConsumer = (error) => {
      live = false;
      if (error) for (const attempt of this.#attempts) attempt.abort(error);
      this.#wake();
    };
    const receive = (frame) => {
      if (frame.op === "msg") {
        hadJobs = true;
        this.#start(link, frame);
      } else if (frame.notice === "job-cancelled") {
        const attempt = [...this.#attempts].find(({ tag }) => tag === frame.tag);
        attempt?.abort(new ConeyError("cancelled", "the job was cancelled"));
      } else if (frame.notice === "done") {
        this.#finished ||= !hadJobs; // a job may yet return to the queue, or publish another
        endConsumer();
      } else if (frame.notice === "cancelled") {
        const error = new ConeyError(frame.code, frame.message);
        endConsumer(error);
        if (error.code !== "limit") this.#fail(link, error); // after an ack-timeout, the worker consumes again
      }
    };
    const lose = () => {
      const error = new ConeyError("disconnected", "the connection was lost, so the job will be delivered again");
      endConsumer(error);
      this.#fail(link, error);
    };
    const { concurrency, drain } = this.#options;
    const command = { op: "consume", name: this.#name, prefetch: concurrency, attempts: "sent", "retry-delay": 100, details: true, drain };
    const { consumer } = await link.send(command, (reply) => link.readers.set(reply.consumer, { receive, lose }));
    await this.#until(() => !live || this.#stopping);
    if (live) await link.send({ op: "cancel", consumer }).catch(() => {}); // the consumer may have ended meanwhile
    await this.#until(() => this.#attempts.size === 0);
    link.readers.delete(consumer);
  }

  // fail waits for the next link if the error is the end of this one. Any other error ends the worker.
  #fail(link, error) {
    const linkEnds = isLoss(error) || error.code === "closed" || error.code === "unavailable";
    if (!linkEnds) this.end(error);
    else if (this.#link === link) this.#link = undefined;
  }

  #start(link, frame) {
    if (this.#stopping) {
      link.send({ op: "nack", tag: frame.tag, unseen: true }).catch(() => {}); // if the link is lost, the job returns anyway
      return;
    }
    const attempt = new Attempt(this.#client, link, frame, this.#options.timeout);
    this.#attempts.add(attempt);
    attempt.run(this.#handler, this.#options.onError).then(() => this.#forget(attempt));
  }

  #forget(attempt) {
    this.#attempts.delete(attempt);
    this.#wake();
  }
}

class Client extends EventTarget {
  state = "connecting";
  error;
  #options;
  #link;
  #readers = new Set();
  #workers = new Set();
  #requester;
  #retryNow = () => {};

  constructor(options) {
    super();
    this.#options = options;
    this.#run().catch((error) => this.#stop(error));
  }

  async #run() {
    const here = import.meta.url; // written into new URL(…), it would make a bundler look for a file named ws
    const url = new URL(this.#options.url ?? new URL("ws", here), globalThis.location?.href);
    url.protocol = url.protocol.replace("http", "ws");
    if (url.pathname === "/") url.pathname = "/ws";
    for (let delay = 100; this.state !== "closed"; delay = Math.min(2 * delay, maxRetryDelay)) {
      const link = (this.#link = new Link(url.href, this.#options.WebSocket ?? WebSocket));
      try {
        await this.#enter(link);
        this.#requester = new Requester(link);
        for (const worker of this.#workers) worker.resume(link);
        this.#become("open");
        const openedAt = performance.now();
        const cause = await link.ended;
        if (performance.now() - openedAt >= steadyLinkAge) delay = 100;
        throw cause;
      } catch (error) {
        link.close();
        const refused = this.state !== "open" && (error.code === "denied" || error.code === "not-found");
        if (refused || this.state === "connecting" || this.#options.reconnect === false) throw error;
        this.#become("reconnecting", error);
      }
      if (this.state === "closed") return;
      await new Promise((resolve) => {
        const timer = setTimeout(resolve, delay * (0.5 + Math.random() / 2));
        this.#retryNow = () => resolve(clearTimeout(timer));
      });
    }
  }

  async #enter(link) {
    const { user = "", password, token, vhost } = this.#options;
    await link.opened;
    await link.send((token ?? password) === undefined ? { op: "ping" } : { op: "auth", user, password: token ?? password });
    if (vhost !== undefined) await link.send({ op: "vhost", name: vhost });
    await Promise.all([...this.#readers].map((reader) => reader.resume(link)));
  }

  #become(state, error) {
    if (this.state === "closed") return;
    [this.state, this.error] = [state, error];
    this.dispatchEvent(new Event("state"));
  }

  #stop(error) {
    this.#become("closed", error);
    this.#link?.close();
    this.#retryNow();
    for (const reader of this.#readers) reader.end(error);
    for (const worker of this.#workers) worker.end(this.error);
  }

  close() { this.#stop(); }

  async ready() {
    while (this.state !== "open") {
      if (this.state === "closed") throw this.error ?? new ConeyError("closed", "the client was closed");
      await new Promise((resolve) => this.addEventListener("state", resolve, { once: true }));
    }
  }

  #open() {
    if (this.state !== "open") throw new ConeyError("disconnected", "not connected to the broker");
    return this.#link;
  }

  async call(op, fields) { return this.#open().send({ ...fields, op }); }

  queue(name, options) { return this.call("queue", { ...options, name }); }
  stream(name, options) { return this.call("stream", { ...options, name }); }
  exchange(name, options) { return this.call("exchange", { ...options, name }); }
  bind(exchange, destination, options) { return this.call("bind", { ...options, exchange, destination }); }
  setQueue(name, options) { return this.call("update-queue", { ...options, name, replace: true }); }
  setStream(name, options) { return this.call("update-stream", { ...options, name, replace: true }); }
  async publish(name, body, options) { return this.call("publish", { ...encodeMessage(body, options), name }); }

  async request(name, body, { timeout = defaultRequestTimeout, signal, ...options } = {}) {
    for (const own of ["reply-to", "correlation-id"]) if (own in options) throw new ConeyError("invalid", `request sets ${own} itself`);
    this.#open();
    return this.#requester.request(name, encodeMessage(body, options), milliseconds("timeout", timeout), signal);
  }

  async job(name, unique) {
    const { state, due, ...fields } = await this.call("job", { name, unique });
    return { state, due, message: new Message(fields) };
  }

  cancelJob(name, unique) { return this.call("cancel-job", { name, unique }); }

  async schedule(name, cron, target, body = "", options) { return this.call("schedule", { ...encodeMessage(body, options), name, cron, target }); }
  async schedules() { return (await this.call("schedules")).items; }
  deleteSchedule(name) { return this.call("delete-schedule", { name }); }

  async work(name, options, handler) {
    if (typeof options === "function") [options, handler] = [{}, options];
    if (this.state === "closed") throw new ConeyError("closed", "the client was closed");
    const worker = new Worker(this, this.state === "open" ? this.#link : undefined, name, options ?? {}, handler);
    this.#workers.add(worker);
    try {
      await worker.ended;
    } finally {
      this.#workers.delete(worker);
    }
  }

  async stopWorkers() {
    const workers = [...this.#workers];
    for (const worker of workers) worker.stop();
    await Promise.allSettled(workers.map((worker) => worker.ended));
  }

  async browse(name, options) {
    const { items, next } = await this.call("browse", { ...options, name });
    return { messages: items.map((item) => new Message(item)), next };
  }

  consume(name, options = {}) {
    const prefetch = options.prefetch ?? defaultPrefetch;
    return this.#read({ attempts: "started", ...options, op: "consume", name, prefetch, details: true });
  }

  subscribe(exchange, options) { return this.#read({ ...options, op: "subscribe", exchange, details: true }); }

  async #read(command) {
    const link = this.#open();
    const reader = new Reader(this, command, (ended) => this.#readers.delete(ended));
    this.#readers.add(reader);
    await reader.start(link).catch((error) => {
      reader.end();
      throw error;
    });
    return reader;
  }
}
