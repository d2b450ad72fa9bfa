"""Saves photos and their jobs in one transaction, and runs the jobs, with coney as a child process.

Run `python3 photos.py PHOTO...` with coney on your PATH. It needs only the standard library.
"""
import collections
import json
import os
import sqlite3
import subprocess
import sys

# The child exits when its input closes, so it cannot outlive this program. A session of its own keeps Ctrl-C from it.
child = subprocess.Popen(
    ["coney", "serve", "--stdio", "--db", "jobs.db", "--outbox", "photos.db", "--log-level", "warn"],
    stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8", start_new_session=True)
pushes = collections.deque()  # deliveries and notices that came before a reply


def read():
    line = child.stdout.readline()
    if not line.endswith("\n"):
        sys.exit("coney has stopped")  # it has said why on standard error
    return json.loads(line)


def call(**command):
    print(json.dumps(command), file=child.stdin, flush=True)
    while "op" in (frame := read()):
        pushes.append(frame)
    if not frame["ok"]:
        raise RuntimeError(frame["message"])
    return frame


call(op="update-queue", name="failed", replace=True)  # by the first reply, the table coney_outbox exists
call(op="update-queue", name="sizes", replace=True, **{"dead-letter-key": "failed"})
db = sqlite3.connect("photos.db", isolation_level="IMMEDIATE")
db.execute("CREATE TABLE IF NOT EXISTS photos (path TEXT PRIMARY KEY, size INTEGER, error TEXT)")

for path in sys.argv[1:]:
    try:
        with db:  # commits both rows, or rolls both back
            db.execute("INSERT INTO coney_outbox (name, body) VALUES ('sizes', ?)", [path])
            db.execute("INSERT INTO photos (path) VALUES (?)", [path])
    except sqlite3.IntegrityError:
        print(f"{path} is there already")

call(op="consume", name="sizes", prefetch=1)
while db.execute("SELECT 1 FROM photos WHERE size IS NULL AND error IS NULL").fetchall():
    job = pushes.popleft() if pushes else read()
    if job["op"] != "msg":
        continue
    path = job["body"]
    try:
        size = os.path.getsize(path)
    except OSError as error:
        with db:
            db.execute("UPDATE photos SET error = ? WHERE path = ?", [error.strerror, path])
        call(op="reject", tag=job["tag"], error=str(error))  # nack would retry the job instead
        print(f"{path} failed: {error.strerror}")
    else:
        with db:
            db.execute("UPDATE photos SET size = ? WHERE path = ?", [size, path])
        call(op="ack", tag=job["tag"])
        print(f"{path} has {size} bytes")

db.close()
child.communicate()  # closes the child's input, and waits for it to exit
