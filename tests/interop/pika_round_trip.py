"""Usage: URL QUEUE. Publishes an order that has had 1 of its 3 retries; checks its dead letter."""

import datetime
import decimal
import sys

import pika

url, queue = sys.argv[1:]
body = '{"city": "Zürich"}'.encode()
own = {
    "big": 2**40,
    "nested": {"list": [1, "two", None, True]},
    "placed": datetime.datetime(2024, 2, 29, 12, 30),
    "price": decimal.Decimal("19.99"),
    "raw": b"\x00\xff",
}

with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    channel = connection.channel()
    sent = pika.BasicProperties(message_id="order-1", headers={**own, "x-retry-count": 1})
    channel.basic_publish("", queue, body, sent)
    method, properties, got = next(channel.consume(queue + ".dlq", inactivity_timeout=30))
    assert method, "no dead letter came"
    channel.basic_ack(method.delivery_tag)

headers = properties.headers
assert got == body, got
assert (properties.message_id, properties.delivery_mode) == ("order-1", 2), properties
assert {name: headers[name] for name in own} == own, headers
assert headers["x-retry-count"] == 3, headers
assert headers["x-failure-class"] == "exhausted", headers
assert headers["x-failure-reason"] == "attempt 4 failed", headers
failed_at = datetime.datetime.strptime(headers["x-failed-at"], "%Y-%m-%dT%H:%M:%S.%f%z")
age = datetime.datetime.now(datetime.timezone.utc) - failed_at
assert abs(age).total_seconds() < 120, failed_at
