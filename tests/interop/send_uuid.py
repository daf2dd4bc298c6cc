"""usage: send_uuid.py URL QUEUE

Sends an AMQP 1.0 message with a uuid property, which RabbitMQ 4 cannot
deliver over AMQP 0-9-1.
"""
import sys
import uuid

from proton import Message
from proton.utils import BlockingConnection

connection = BlockingConnection(sys.argv[1], timeout=30)
sender = connection.create_sender("/queues/" + sys.argv[2])
sender.send(Message(body=b"odd", inferred=True, durable=True,
                    properties={"id": uuid.uuid4()}))
connection.close()
