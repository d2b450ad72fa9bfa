"""The block of amqp.md that asks for origins."""
import subprocess

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.spec import Basic, BasicProperties


def on_message(channel: BlockingChannel, method: Basic.Deliver, properties: BasicProperties, body: bytes) -> None:
    assert (properties.headers["x-origin"], body) == ("pump-7", b"21.5"), (properties, body)
    channel.stop_consuming()


subprocess.run(["coney", "import", "--stream", "temps", "--origin", "pump-7", "--bodies"], input=b"21.5\n", check=True)
with pika.BlockingConnection(pika.URLParameters("amqp://guest:guest@127.0.0.1:5672/")) as connection:
    channel = connection.channel()
    channel.basic_qos(prefetch_count=100)
    channel.basic_consume("temps", on_message, arguments={"x-stream-offset": "first", "x-stream-origin": True})
    channel.start_consuming()
