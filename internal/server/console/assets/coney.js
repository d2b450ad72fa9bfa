// A client for coney's WebSocket protocol, with no dependencies. coney.d.ts has its types.

const defaultPrefetch = 256;
// A WebSocket has no flow control, so a live subscription is ended once this many messages are unread.
const maxUnread = 100_000;
const heartbeat = 30_000;
const maxRetryDelay = 5000;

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
  let binary = "";
  for (let i = 0; i < bytes.length; i += 8192) binary += String.fromCharCode(...bytes.subarray(i, i + 8192));
  return { body_base64: btoa(binary) };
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
      this.#socket.send(stringify({ ...command, ref: ++this.#refs }));
      this.#waiting.set(this.#refs, { resolve, reject, accept });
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

  constructor(fields, settle = async () => false) {
    const { op, consumer, tag, start, ...rest } = fields;
    Object.assign(this, { exchange: "", key: "", headers: {} }, rest);
    this.#settle = settle;
  }

  bytes() {
    if (this.body !== undefined) return new TextEncoder().encode(this.body);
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
}

const isLoss = (error) => error.code === "disconnected" || error.code === "outcome-unknown";

// settle resolves to false if the link was lost. The broker has then requeued the message.
const settle = (link, command) => link.send(command).then(() => true, (error) => (isLoss(error) ? false : Promise.reject(error)));

// A Reader is a consumer or a subscription. It resumes on the new link after a reconnection.
class Reader {
  #autoAck;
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
  constructor({ "auto-ack": autoAck, ...command }, forget) {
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
      return { done: false, value: new Message(frame, async () => true) };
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
      state = "settled";
      return send(op, options);
    };
    this.#returnCurrent = () => link.defer(() => {
      if (state !== "held") return;
      state = "returned";
      send("nack").catch(() => {}); // this fails only if the broker has taken the message back already
    });
    return { done: false, value: new Message(frame, answer) };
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

class Client extends EventTarget {
  state = "connecting";
  error;
  #options;
  #link;
  #readers = new Set();
  #retryNow = () => {};

  constructor(options) {
    super();
    this.#options = options;
    this.#run().catch((error) => this.#stop(error));
  }

  async #run() {
    const url = new URL(this.#options.url ?? new URL("ws", import.meta.url), globalThis.location?.href);
    url.protocol = url.protocol.replace("http", "ws");
    if (url.pathname === "/") url.pathname = "/ws";
    for (let delay = 100; this.state !== "closed"; delay = Math.min(2 * delay, maxRetryDelay)) {
      const link = (this.#link = new Link(url.href, this.#options.WebSocket ?? WebSocket));
      try {
        await this.#enter(link);
        this.#become("open");
        delay = 100;
        throw await link.ended;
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
  async publish(name, body, options) { return this.call("publish", { ...options, name, ...encodeBody(body) }); }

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
    const reader = new Reader(command, (ended) => this.#readers.delete(ended));
    this.#readers.add(reader);
    await reader.start(link).catch((error) => {
      reader.end();
      throw error;
    });
    return reader;
  }
}
