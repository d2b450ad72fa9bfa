// A photo app that backs up its photos in the background, and loses no job when it quits or crashes.
// It needs Node 22.13 or later and the package coney. Run `node photos.mjs FOLDER...`, and stop it with Ctrl-C.
import { createHash } from "node:crypto";
import { mkdir, readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { open, permanent } from "coney";

const coney = await open("jobs.db", { outbox: "photos.db" });
const db = new DatabaseSync("photos.db");
db.exec(`PRAGMA busy_timeout = 5000;
  CREATE TABLE IF NOT EXISTS photos (path TEXT PRIMARY KEY CHECK (path LIKE '%.jpg'), backup TEXT)`);
await mkdir("backups", { recursive: true });

await coney.setQueue("failed");
await coney.setQueue("backups", { "delivery-limit": 10, "retry-delay": "1s", "dead-letter-key": "failed" });
await coney.setQueue("upkeep");
await coney.schedule("nightly", "0 3 * * *", "upkeep");

// addPhotos saves the rows and their jobs in one transaction, so a photo has both or neither.
function addPhotos(paths) {
  db.exec("BEGIN IMMEDIATE");
  try {
    for (const path of paths) {
      db.prepare("INSERT INTO photos (path) VALUES (?)").run(path);
      db.prepare("INSERT INTO coney_outbox (name, body) VALUES ('backups', ?)").run(path);
    }
    db.exec("COMMIT");
  } catch (error) {
    db.exec("ROLLBACK");
    throw error;
  }
}

// A job runs again if the app is killed before the job is acknowledged, so running it twice must do no harm.
async function backUp(job) {
  const path = job.text();
  const photo = await readFile(path, { signal: job.signal });
  if (photo.length === 0) throw permanent(`${path} is empty`);
  const backup = join("backups", createHash("sha256").update(photo).digest("hex") + ".jpg");
  await writeFile(backup, photo, { signal: job.signal, flush: true });
  db.prepare("UPDATE photos SET backup = ? WHERE path = ?").run(backup, path);
  console.log(`backed up ${path}`);
}

const workers = Promise.all([
  coney.work("backups", { concurrency: 4, timeout: "1m", onError: (error) => console.log(`failed: ${error.message}`) }, backUp),
  coney.work("upkeep", () => db.exec("PRAGMA optimize")),
]);
process.once("SIGINT", () => coney.stopWorkers());

for (const folder of process.argv.slice(2)) {
  try {
    addPhotos((await readdir(folder)).map((name) => join(folder, name)));
    console.log(`added ${folder}`);
  } catch (error) {
    console.log(`did not add ${folder}: ${error.message}`);
  }
}

await workers;
db.close();
await coney.close();
