"""A Celery application whose tasks report to a queue named "reports"."""

import os
import sys
import time

from celery import Celery

app = Celery("tasks", broker=os.environ["BROKER_URL"], backend="rpc://")
app.conf.update(task_acks_late=True, worker_prefetch_multiplier=1)


def report(text):
    with app.producer_or_acquire() as producer:
        producer.publish(text.encode(), exchange="", routing_key="reports",
                         content_type="text/plain", content_encoding="utf-8")


@app.task(name="say")
def say(text):
    report(text)
    return text


@app.task(name="hang", bind=True)
def hang(task):
    if task.request.delivery_info["redelivered"]:
        report("redelivered")
    else:
        report("hanging")
        time.sleep(60)


if __name__ == "__main__":
    # With a prefetch of one, each of these stalls the worker unless it can raise its prefetch.
    for _ in range(5):
        say.apply_async(["never"], countdown=600)
    if say.apply_async(["due"], countdown=0.5).get(timeout=30) != "due":
        sys.exit("wrong result")
    if not app.control.ping(timeout=10, limit=1):
        sys.exit("the worker does not answer")
    hang.delay()
