// Types of coney.js. Options and reply fields have the names that the protocol gives them.

/** Connects and logs in. It rejects if this first attempt fails. After that, the client reconnects by itself. */
export function connect(options?: ConnectOptions | string | URL): Promise<Client>;

export interface ConnectOptions {
  /** The default is `ws`, relative to the URL of coney.js. */
  url?: string | URL;
  user?: string;
  password?: string;
  /** A token to log in with, instead of a user and a password. */
  token?: string;
  vhost?: string;
  /** If false, the client closes when its connection is lost, instead of reconnecting. */
  reconnect?: boolean;
  /** For a runtime without a global WebSocket. */
  WebSocket?: new (url: string) => object;
}

/** Milliseconds, or text such as "30s" or "7d". */
export type Duration = number | string;
/** Bytes, or text such as "20MB". */
export type Size = number | string;
/** An offset, a time, or text: "first", "last", "next", an id, or an age such as "10m". */
export type Position = number | Date | string;
export type Value = string | number | bigint | boolean | null | Value[] | { [name: string]: Value };
export type Headers = Record<string, Value>;
/** Text and bytes are sent as they are, and anything else as JSON. */
export type Body = string | ArrayBuffer | ArrayBufferView | number | boolean | null | object;

export interface Client extends EventTarget {
  /** Each change dispatches the event "state". */
  readonly state: "open" | "reconnecting" | "closed";
  /** Why the client is reconnecting or closed. It is undefined after `close`. */
  readonly error: ConeyError | undefined;
  /** Resolves once the state is "open", and rejects if it is "closed". */
  ready(): Promise<void>;
  close(): void;

  /** Runs any verb. `fields` holds the verb's arguments and options by name. */
  call<Reply = Record<string, Value>>(verb: string, fields?: object): Promise<Reply>;
  /** The reply has a name only if `name` is "" and the broker chose one. */
  queue(name: string, options?: QueueOptions): Promise<{ name?: string }>;
  stream(name: string, options?: StreamOptions): Promise<object>;
  exchange(name: string, options?: ExchangeOptions): Promise<object>;
  bind(exchange: string, destination: string, options?: { key?: string; headers?: Headers; "to-exchange"?: boolean }): Promise<object>;

  /** Resolves once the message is on disk. With `exchange`, the name is the routing key. */
  publish(name: string, body: Body, options?: PublishOptions): Promise<Receipt>;
  /** Reads a page without consuming it. Pass `next` as `from` for the page after. */
  browse(name: string, options?: { from?: Position; count?: number }): Promise<{ messages: Message[]; next: number | undefined }>;
  consume(name: string, options?: ConsumeOptions): Promise<Reader>;
  /** Receives what an exchange routes while the client is connected. Nothing is stored. */
  subscribe(exchange: string, options?: { key?: string | string[]; headers?: Headers; count?: number }): Promise<Reader>;
}

/** A reader resumes after a reconnection. Leaving a `for await` loop cancels it. */
export interface Reader extends AsyncIterableIterator<Message> {
  /** Stops, and returns the messages that have not been iterated over to the broker. */
  cancel(): Promise<void>;
}

export interface Properties {
  "content-type"?: string;
  "content-encoding"?: string;
  "correlation-id"?: string;
  "reply-to"?: string;
  "message-id"?: string;
  type?: string;
  "user-id"?: string;
  "app-id"?: string;
  "cluster-id"?: string;
  /** Unix seconds. */
  timestamp?: number;
  ttl?: Duration;
  priority?: number;
  transient?: boolean;
  /** The body is a JSON object that stands for a Redis field list. */
  fields?: boolean;
  "header-types"?: string;
}

export interface Message extends Readonly<Properties> {}

export class Message {
  /** Wraps a message that `call` returned. It cannot be settled. */
  constructor(fields: object);
  readonly exchange: string;
  readonly key: string;
  readonly headers: Headers;
  /** Absent if the body is not UTF-8. */
  readonly body?: string;
  readonly body_base64?: string;
  /** When it was stored, as RFC 3339. */
  readonly time?: string;
  /** Where and when an entry was first stored, if it was forwarded, merged or imported. */
  readonly origin?: string;
  readonly "origin-offset"?: number;
  readonly "origin-time"?: string;
  /** In a stream. */
  readonly offset?: number;
  readonly id?: string;
  /** In a queue. */
  readonly position?: number;
  readonly redelivered?: true;
  readonly deliveries?: number;

  bytes(): Uint8Array;
  text(): string;
  json<T = unknown>(): T;
  /** These resolve to false if the connection was lost first. The message may then be delivered again. */
  ack(): Promise<boolean>;
  nack(options?: { requeue?: boolean; unseen?: boolean }): Promise<boolean>;
  reject(options?: { requeue?: boolean }): Promise<boolean>;
}

export interface PublishOptions extends Properties {
  exchange?: string;
  mandatory?: boolean;
  headers?: Headers;
  dedup?: string;
  delay?: Duration;
  producer?: string;
  seq?: number;
}

export interface Receipt {
  /** Present if exactly one stream stored the message. */
  offset?: number;
  id?: string;
  duplicate?: true;
  routed?: false;
}

export interface ConsumeOptions {
  /** The default is 256. */
  prefetch?: number;
  /** Acknowledge each message as the loop takes it. */
  "auto-ack"?: boolean;
  count?: number;
  drain?: boolean;
  exclusive?: boolean;
  priority?: number;
  /** Which deliveries count toward a queue's delivery limit. The default is "started": those that the loop has received. */
  attempts?: "sent" | "started" | "failed";
  from?: Position;
  consumer?: string;
  group?: string;
  claim?: Duration;
  filter?: string | string[];
  unfiltered?: boolean;
}

export interface QueueOptions {
  type?: "classic" | "quorum";
  transient?: boolean;
  exclusive?: boolean;
  "auto-delete"?: boolean;
  expires?: Duration;
  "message-ttl"?: Duration;
  "max-length"?: number;
  "max-bytes"?: Size;
  overflow?: "drop-head" | "reject-publish" | "reject-publish-dlx";
  "dead-letter-exchange"?: string;
  "dead-letter-key"?: string;
  "dead-letter-strategy"?: "at-most-once" | "at-least-once";
  "delivery-limit"?: number;
  "retry-delay"?: Duration;
  "retry-max-delay"?: Duration;
  "ack-timeout"?: Duration;
  "max-priority"?: number;
  "single-active"?: boolean;
}

export interface StreamOptions {
  "max-age"?: Duration;
  "max-bytes"?: Size;
  "max-length"?: number;
  "segment-bytes"?: Size;
  record?: boolean;
  /** Keep the newest entry of each key and origin, for the verb LATEST. */
  latest?: boolean;
}

export interface ExchangeOptions {
  type?: "direct" | "fanout" | "topic" | "headers";
  transient?: boolean;
  "auto-delete"?: boolean;
  internal?: boolean;
  alternate?: string;
  delayed?: boolean;
}

export class ConeyError extends Error {
  constructor(code: ErrorCode, message: string);
  readonly code: ErrorCode;
}

/** A failed command has changed nothing, unless the code is "outcome-unknown". */
export type ErrorCode =
  | "invalid" | "not-found" | "conflict" | "wrong-type" | "locked" | "denied" | "too-large" | "limit" | "queue-full"
  | "no-space" | "outcome-unknown" | "closed" | "bad-file" | "internal" | "disconnected" | (string & {});
