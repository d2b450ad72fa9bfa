// Types of the npm package. Those of the client are in coney.d.ts.
import type { Client } from "./coney.js";

export * from "./coney.js";

/**
 * Runs coney as a child process on this file, which is created if it is missing. A child that dies is started again.
 * Rejects with the code "locked" if another process has the file, "invalid" for a wrong option, and else "start-failed".
 */
export function open(file: string | URL, options?: OpenOptions): Promise<Coney>;

export interface OpenOptions {
  /** The app's own SQLite file. Its table `coney_outbox` exists once `open` has resolved. */
  outbox?: string | URL;
  /** The path of the coney binary. The default is the one in this platform's package. */
  binary?: string | URL;
  /** Flags of `coney serve`, such as `{ "max-size": "1GB" }`. An array repeats a flag. */
  settings?: Record<string, string | number | boolean | string[] | undefined>;
  /** Gets each line of the child's log, which has warnings and errors. The default prints it with `console.error`. */
  log?: (line: string) => void;
}

export interface Coney extends Client {
  /** Stops the workers, each with its grace period, and resolves once the child has exited. */
  close(): Promise<void>;
}
