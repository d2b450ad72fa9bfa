#!/usr/bin/env node
// The package's command, which runs the binary of this platform.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import { findBinary } from "./binary.js";

try {
  const child = spawn(findBinary(), process.argv.slice(2), { stdio: "inherit" });
  process.on("SIGINT", () => {}); // the terminal sends it to the child too, and a second one would kill the child
  process.on("SIGTERM", () => child.kill());
  const [status, signal] = await once(child, "exit");
  process.exitCode = status ?? 128 + constants.signals[signal];
} catch (error) {
  console.error(`coney: ${error.message}`);
  process.exitCode = 1;
}
