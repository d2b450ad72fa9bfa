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
  /** Gives a queue exactly these options, and keeps its messages. It creates the queue if it is missing. */
  setQueue(name: string, options?: QueueOptions): Promise<object>;
  setStream(name: string, options?: StreamOptions): Promise<object>;
  exchange(name: string, options?: ExchangeOptions): Promise<object>;
  bind(exchange: string, destination: string, options?: { key?: string; headers?: Headers; "to-exchange"?: boolean }): Promise<object>;

  /** Resolves once the message is on disk. With `exchange`, the name is the routing key. */
  publish(name: string, body: Body, options?: PublishOptions): Promise<Receipt>;
  /**
   * Reads a page without consuming it. Pass `next` as `from` for the page after, or as `until` with `reverse`.
   * A page of a search may be empty before the end.
   */
  browse(name: string, options?: BrowseOptions): Promise<{ messages: Message[]; next: number | undefined }>;
  consume(name: string, options?: ConsumeOptions): Promise<Reader>;
  /** Receives what an exchange routes while the client is connected. Nothing is stored. */
  subscribe(exchange: string, options?: { key?: string | string[]; headers?: Headers; count?: number }): Promise<Reader>;

  /**
   * Runs the handler for each job of a queue. A job is acknowledged if the handler returns, and retried if it throws.
   * Resolves once the worker has stopped, and rejects if it cannot go on, as when the queue is deleted.
   */
  work(name: string, options: WorkOptions, handler: Handler): Promise<void>;
  work(name: string, handler: Handler): Promise<void>;
  /** Stops all workers as their signals would, and resolves once they have stopped. */
  stopWorkers(): Promise<void>;
  /** Finds a job by the key that it was published with. Rejects with "not-found" unless such a job waits or runs. */
  job(name: string, unique: string): Promise<{ state: JobState; due: string | undefined; message: Message }>;
  /** Removes such a job, and aborts its handler's signal if it runs. The reply has the state that the job had. */
  cancelJob(name: string, unique: string): Promise<{ state: JobState }>;
  /** Publishes a message, and resolves to the first reply. Rejects with "timeout" if none comes in time. */
  request(name: string, body: Body, options?: RequestOptions): Promise<Message>;

  /** Creates or replaces a schedule, which publishes the body to the target at the times of a cron expression. */
  schedule(name: string, cron: string, target: string, body?: Body, options?: ScheduleOptions): Promise<Schedule>;
  schedules(): Promise<Schedule[]>;
  deleteSchedule(name: string): Promise<object>;
}

export type Handler = (job: Job) => unknown;
export type JobState = "ready" | "delayed" | "running";

export interface WorkOptions {
  /** How many jobs run at once. The default is 1. */
  concurrency?: number;
  /** How long a job may run before its signal is aborted. The default is no limit. */
  timeout?: Duration;
  /** How long running jobs may go on once the worker is told to stop. The default is 10 seconds. */
  grace?: Duration;
  /** Stop when the queue has no job ready. */
  drain?: boolean;
  /** Stops the worker. */
  signal?: AbortSignal;
  /** Gets what a handler has thrown, unless the job is given back. */
  onError?: (error: unknown, job: Job) => void;
}

/** The worker settles a job, so it has no `ack`, `nack` or `reject`. Its `extend` also extends the worker's timeout. */
export interface Job extends Omit<Message, "ack" | "nack" | "reject"> {
  /** Its reason is a ConeyError: "timeout", "cancelled", "disconnected", "closed" at the end of the grace, or the broker's. */
  readonly signal: AbortSignal;
}

/** Throw the result to fail a job for good. The job becomes a dead letter, with the error's text. */
export function permanent(error?: unknown): Error;
/** Throw the result to retry a job after this delay instead of the queue's. The attempt counts. */
export function retryAfter(delay: Duration, error?: unknown): Error;
/** Throw the result to return a job to its queue at once. The attempt does not count. */
export function giveBack(): Error;

export interface RequestOptions extends Omit<PublishOptions, "reply-to" | "correlation-id"> {
  /** The default is 30 seconds. It is also the request's `ttl`, unless that is given. */
  timeout?: Duration;
  signal?: AbortSignal;
}

export interface ScheduleOptions extends Properties {
  /** An IANA name such as "Europe/Paris". The default is the broker's local time. */
  zone?: string;
  /** What to publish for the runs that were missed while the broker was stopped. The default is "once". */
  missed?: "once" | "skip" | "all";
  /** With an exchange, the target is the routing key. */
  exchange?: string;
  headers?: Headers;
  unique?: string;
}

export interface Schedule extends Pick<ScheduleOptions, "zone" | "missed" | "exchange"> {
  name: string;
  cron: string;
  target: string;
  /** The next run and the last one, as RFC 3339. */
  next?: string;
  last?: string;
  /** Why the schedule could not publish. */
  error?: string;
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
  nack(options?: { requeue?: boolean; unseen?: boolean; uncharged?: boolean; delay?: Duration; error?: string }): Promise<boolean>;
  reject(options?: { requeue?: boolean; error?: string }): Promise<boolean>;
  /** Makes the queue's `ack-timeout` for this delivery end no sooner than this long from now. */
  extend(duration: Duration): Promise<boolean>;
  /** Answers a request. If the requester has gone, the reply is dropped. */
  reply(body: Body, options?: Omit<Properties, "correlation-id"> & { headers?: Headers }): Promise<void>;
}

export interface PublishOptions extends Properties {
  exchange?: string;
  /** Stores the message with this key, instead of the name of its queue or stream. Not with `exchange`. */
  key?: string;
  mandatory?: boolean;
  headers?: Headers;
  dedup?: string;
  /** The message is a duplicate for as long as a job with this key waits or runs in the queue. */
  unique?: string;
  delay?: Duration;
  /** When to deliver the message: a Date, RFC 3339 or Unix milliseconds. A past time means now. Not with `delay`. */
  at?: Date | string | number;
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

export interface BrowseOptions {
  from?: Position;
  count?: number;
  /** Topic patterns for the routing key. */
  key?: string | string[];
  /** Text that the body contains, in upper or lower case. */
  text?: string;
  /** This option and those below are for streams. */
  until?: Position;
  origin?: string | string[];
  "origin-since"?: Date | string;
  "origin-until"?: Date | string;
  reverse?: boolean;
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
  | "no-space" | "outcome-unknown" | "closed" | "bad-file" | "internal" | "disconnected" | "timeout" | "cancelled"
  | "start-failed" | (string & {});
