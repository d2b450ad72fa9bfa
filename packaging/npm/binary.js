// Finds the coney binary, which is in a package of its own for each platform.
import { existsSync } from "node:fs";
import { Module } from "node:module";
import { dirname, join } from "node:path";
import { ConeyError } from "./coney.js";

// findBinary returns the path to run. named is the absolute path that the app has given, if any.
export function findBinary(named) {
  const path = named ?? installedBinary();
  // Electron reads files in an asar archive, but the system cannot run them. A packer puts those in a folder beside it.
  const unpacked = path.replace(/\.asar(?=[\\/])/, ".asar.unpacked");
  if (existsSync(unpacked)) return unpacked;
  if (unpacked === path) throw new ConeyError("start-failed", `the binary ${path} does not exist`);
  throw new ConeyError("start-failed", `the binary ${unpacked} does not exist: have the app's packer unpack it from the asar archive`);
}

function installedBinary() {
  const name = `coney-${process.platform}-${process.arch}`;
  // A bundler may empty or freeze import.meta.url. The search then starts from the bundle, or from the app's script.
  const starts = [import.meta.url, typeof __filename === "string" ? __filename : undefined, process.argv[1]];
  for (const start of starts) {
    try {
      // webpack would replace a call of the bare name createRequire.
      const manifest = Module.createRequire(start).resolve(`${name}/package.json`);
      return join(dirname(manifest), process.platform === "win32" ? "coney.exe" : "coney");
    } catch {
      // The start is not a path, or the package cannot be found from it.
    }
  }
  throw new ConeyError("start-failed", `the package ${name}, which has coney's binary, is not installed: install it, or name a binary with the option "binary"`);
}
