"""Builds an example as its own comment says, runs it, and talks to the broker through pika."""

import functools
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
import unittest
import uuid
from pathlib import Path

import pika

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
PATIENCE_S = 60
# The default policy allows five retries, so the next transient failure is the last.
NO_RETRIES_LEFT = {"x-retry-count": 5}
ROOM_FOR_ONE = {"x-queue-type": "classic", "x-max-length": 1, "x-overflow": "reject-publish"}


def compile_program(source, suffix=".c"):
    """Uses only the libraries that the source's own build line names."""
    named = re.search(r"\$\(pkg-config --cflags --libs (rmqretry[\w ]*)\)", source)
    folder = Path(tempfile.mkdtemp())
    (folder / f"x{suffix}").write_text(source)
    flags = f"$(pkg-config --cflags --libs {named[1] if named else 'rmqretry'})"
    compiler = {".c": "cc", ".cpp": "c++ -std=c++17"}[suffix]
    for extra in ("-O2 -Wall -Wextra -Werror", ""):
        subprocess.run(f"{compiler} {extra} x{suffix} {flags}", shell=True, cwd=folder, check=True)
    return folder / "a.out"


@functools.cache
def build(name):
    path = EXAMPLES / (name if "." in name else f"{name}.c")
    return compile_program(path.read_text(), path.suffix)


def reserve_port():
    """A loopback port that refuses connections, until the caller closes the socket."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    return holder


class Running:
    def __init__(self, command, folder, env, stdout):
        name = uuid.uuid4().hex
        self.out, self.err = stdout or folder / f"{name}.out", folder / f"{name}.err"
        with open(self.out, "w") as out, open(self.err, "w") as err:
            self.process = subprocess.Popen(command, env=os.environ | env, stdout=out, stderr=err)

    def output(self):
        return self.out.read_text()

    def log(self):
        return self.err.read_text()

    def exit_status(self):
        return self.process.wait(PATIENCE_S)

    def kill(self):
        self.process.kill()
        self.process.wait()


class ExampleTest(unittest.TestCase):
    def setUp(self):
        parameters = pika.URLParameters(os.environ["RMQRETRY_URL"])
        parameters.heartbeat = 0
        connection = pika.BlockingConnection(parameters)
        self.addCleanup(connection.close)
        self.channel = connection.channel()
        self.channel.confirm_delivery()
        self.folder = Path(tempfile.mkdtemp())
        self.queue = f"example-{uuid.uuid4().hex}"
        self.dlq = f"{self.queue}.dlq"
        self.channel.queue_declare(self.queue, durable=True)
        self.started = []

    def start(self, name, *arguments, env=None, stdout=None):
        command = [build(name), *map(str, arguments)]
        running = Running(command, self.folder, env or {}, stdout)
        self.addCleanup(running.kill)
        self.started.append(running)
        return running

    def start_consumer(self, name, *arguments, **options):
        running = self.start(name, self.queue, *arguments, **options)
        self.wait_for(lambda: self.inspect(self.queue).consumer_count == 1, "a consumer")
        return running

    def stop(self, running, how=signal.SIGTERM):
        running.process.send_signal(how)
        self.assertEqual(running.exit_status(), 0, running.log())

    def assert_fails(self, running, cause, status=1):
        self.assertEqual(running.exit_status(), status, running.log())
        self.assertIn(cause, running.log())

    def assert_left_in_queue(self, count):
        """Whatever was not acked comes back once the consumer has gone."""
        self.wait_for(lambda: self.inspect(self.queue).consumer_count == 0, "the consumer to go")
        self.wait_for(lambda: self.depth(self.queue) >= count, f"{count} messages to come back")
        self.assertEqual(self.depth(self.queue), count)

    def wait_for(self, condition, what):
        deadline = time.monotonic() + PATIENCE_S
        while not (result := condition()):
            if time.monotonic() > deadline:
                logs = "".join(running.log()[-3000:] for running in self.started)
                self.fail(f"gave up waiting for {what}\n{logs}")
            time.sleep(0.05)
        return result

    def wait_for_log(self, running, text, times=1):
        self.wait_for(lambda: running.log().count(text) >= times, repr(text))

    def publish(self, body, headers=None, queue=None, message_id=None):
        properties = pika.BasicProperties(delivery_mode=2, headers=headers, message_id=message_id)
        self.channel.basic_publish("", queue or self.queue, body, properties, mandatory=True)

    def inspect(self, queue):
        """Of a quorum queue that takes 250 ms to answer, the broker says that it has nothing."""

        def ask():
            asked_at = time.monotonic()
            found = self.channel.queue_declare(queue, passive=True).method
            prompt = time.monotonic() - asked_at < 0.24
            return (prompt or found.message_count or found.consumer_count) and found

        return self.wait_for(ask, f"a count of {queue}")

    def depth(self, queue):
        return self.inspect(queue).message_count

    def take(self, queue):
        """Removes the next message, and returns its body and headers."""

        def get():
            method, properties, body = self.channel.basic_get(queue, auto_ack=True)
            return method and (body, properties.headers)

        return self.wait_for(get, f"a message in {queue}")

    def assert_dead(self, body, failure_class, reason):
        dead_body, headers = self.take(self.dlq)
        self.assertEqual((dead_body, headers["x-failure-class"]), (body, failure_class))
        self.assertIn(reason, headers["x-failure-reason"])

    def fill_dlq(self):
        """The DLQ refuses every copy until its one message is taken."""
        self.channel.queue_declare(self.dlq, durable=True, arguments=ROOM_FOR_ONE)
        self.publish(b"filler", queue=self.dlq)
