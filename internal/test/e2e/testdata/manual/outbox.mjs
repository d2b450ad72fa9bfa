// The outbox of node.md.
import assert from "node:assert/strict";
import { DatabaseSync } from "node:sqlite";
import { open } from "coney";

const path = "a.jpg";

const coney = await open("jobs.db", { outbox: "photos.db" });
const db = new DatabaseSync("photos.db"); // from node:sqlite
db.exec("PRAGMA busy_timeout = 5000");
db.exec("CREATE TABLE photos (path)");
await coney.setQueue("backups");

db.exec("BEGIN IMMEDIATE");
db.prepare("INSERT INTO photos (path) VALUES (?)").run(path);
db.prepare("INSERT INTO coney_outbox (name, body) VALUES ('backups', ?)").run(path);
db.exec("COMMIT");

const jobs = await coney.consume("backups");
assert.equal((await jobs.next()).value.text(), path);
await jobs.cancel();
await coney.close();
