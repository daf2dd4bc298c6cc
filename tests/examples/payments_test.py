"""Passes payments from producer.c through ledger.c to a second ledger, while everything is killed.

The second ledger takes each receipt as a payment, into a database of its own. A control goes
through the same kills, and differs only in that a duplicate gets no receipt.

PAYMENTS says how many payments there are, KILL_ROUNDS how often each kind of process is killed, and
SEED fixes the payments and the order of the kills.
"""

import collections
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

import pika

from postgres import SCHEMA, Database, Postgres
from support import PATIENCE_S, ROOT, Running, build

PAYMENTS = int(os.environ.get("PAYMENTS", 3000))
KILL_ROUNDS = int(os.environ.get("KILL_ROUNDS", 1))
SEED = int(os.environ.get("SEED", 1))
MOST_IN_THE_CONTROL = 3000
FOLDER = Path(tempfile.mkdtemp())

SKIPS_DUPLICATES = SCHEMA.replace(
    "    ELSIF given <>",
    "    ELSIF given = (SELECT payment FROM inbox WHERE id = given_id) THEN RETURN;\n"
    "    ELSIF given <>",
)


def broker(*action):
    command = [os.environ["RMQRETRY_BROKER_CTL"], *action]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def connect():
    return pika.BlockingConnection(pika.URLParameters(os.environ["RMQRETRY_URL"]))


def wait_for_zero(measure, what):
    """Patience starts again whenever the measure falls."""
    least, deadline = None, None
    while left := measure():
        if least is None or left < least:
            least, deadline = left, time.monotonic() + 2 * PATIENCE_S
        if time.monotonic() > deadline:
            logs = "".join(log.read_text()[-1000:] for log in FOLDER.glob("*.err"))
            raise AssertionError(f"gave up with {left} {what}\n{logs}")
        time.sleep(0.1)


class Ledger:
    def __init__(self, queue, receipt_queue, schema):
        self.queue, self.db = queue, Database(schema)
        self.command = [build("ledger"), queue, receipt_queue]
        self.start()

    def start(self):
        self.running = Running(self.command, FOLDER, self.db.env, None)

    def wait_until_consuming(self):
        wait_for_zero(lambda: "consuming from" not in self.running.log(), "ledger starting")

    def kill_and_restart(self):
        assert self.running.process.poll() is None, self.running.log()
        self.running.kill()
        self.start()

    def count_messages(self, queues):
        with connect() as connection:
            channel = connection.channel()
            return sum(channel.queue_declare(queue, passive=True).method.message_count
                       for queue in queues)

    def drain_and_stop(self, all_queues):
        """A count leaves out what the ledger holds, so only one after its stop is final."""
        pattern = re.escape(self.queue) + r"(\.retry\.\d+|\.suspect)?"
        queues = [queue for queue in all_queues if re.fullmatch(pattern, queue)]
        while True:
            self.wait_until_consuming()
            wait_for_zero(lambda: self.count_messages(queues), f"messages in {self.queue}")
            self.running.process.terminate()
            assert self.running.exit_status() == 0, self.running.log()
            if self.count_messages(queues) == 0:
                return
            self.start()


class Chain:
    def __init__(self, name, schema, count, parts):
        chance = random.Random(SEED)
        self.payments = [
            {"id": f"P-{n}", "account": f"a{chance.randrange(50)}", "cents": chance.randint(1, 999)}
            for n in range(count)
        ]
        self.parts = [self.payments[part::parts] for part in range(parts)]
        self.sent = 0
        with connect() as connection:
            channel = connection.channel()
            channel.queue_declare(f"{name}-payments", durable=True)
            channel.queue_declare(f"{name}-receipts", durable=True)
            channel.queue_declare(f"{name}-end", durable=True, arguments={"x-max-length": 1})
        self.ledger = Ledger(f"{name}-payments", f"{name}-receipts", schema)
        self.downstream = Ledger(f"{name}-receipts", f"{name}-end", SCHEMA)
        self.producer = None

    def start_producer(self, part):
        with tempfile.TemporaryFile("w+") as lines, open(FOLDER / "producer.err", "a") as log:
            lines.writelines(json.dumps(payment) + "\n" for payment in self.parts[part])
            lines.seek(0)
            command = [build("producer"), self.ledger.queue]
            self.producer = subprocess.Popen(command, stdin=lines, stderr=log)

    def finish_producer(self, part):
        """One that does not exit with 0 is run again on the same input, as a user would."""
        while self.producer.wait(4 * PATIENCE_S) != 0:
            self.start_producer(part)
        self.sent += len(self.parts[part])

    def unapplied(self):
        return max(self.sent - self.ledger.db.count("inbox"), 0)

    def unreceived(self):
        return max(self.sent - self.downstream.db.count("inbox"), 0)

    def kill(self):
        self.ledger.running.kill()
        self.downstream.running.kill()
        if self.producer:
            self.producer.kill()
            self.producer.wait()


class Payments(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.began = time.monotonic()
        cls.chance = random.Random(SEED)
        cls.postgres = Postgres()
        kills = [cls.kill_ledger, cls.kill_downstream, cls.kill_database, cls.kill_broker,
                 cls.kill_producer] * KILL_ROUNDS
        cls.chance.shuffle(kills)
        parts = 1 + len(kills)
        cls.sound = Chain("sound", SCHEMA, PAYMENTS, parts)
        cls.addClassCleanup(cls.sound.kill)
        cls.control = Chain("control", SKIPS_DUPLICATES, min(PAYMENTS, MOST_IN_THE_CONTROL), parts)
        cls.addClassCleanup(cls.control.kill)
        cls.chains = (cls.sound, cls.control)
        for chain in cls.chains:
            chain.ledger.wait_until_consuming()
            chain.downstream.wait_until_consuming()
        # The guarantees ask that queues are a few seconds old, and so on disk, before a kill.
        broker("ctl", "eval", "catch mnesia:sync_log().")
        time.sleep(5)

        cls.send_with_a_kill_at_the_commit(0)
        for part, kill in enumerate(kills, 1):
            cls.send_with_a_kill_at_random(part, kill)

        wait_for_zero(cls.sound.unreceived, "receipts missing")
        queues = broker("ctl", "-s", "list_queues", "name").split()
        for chain in cls.chains:
            chain.ledger.drain_and_stop(queues)
            chain.downstream.drain_and_stop(queues)
        print(f"\nFigures: {PAYMENTS} payments, {len(kills) + 1} kills,",
              f"{time.monotonic() - cls.began:.0f} s,",
              f"{sum(cls.sound.downstream.db.balances().values())} cents received;",
              f"the control lost {cls.control.unreceived()} of {cls.control.sent} receipts")

    @classmethod
    def send_with_a_kill_at_the_commit(cls, part):
        """Chance may miss the moment between a commit and its receipts, so one kill aims at it."""
        for chain in cls.chains:
            release = chain.ledger.db.hold_commits()
            chain.start_producer(part)
            wait_for_zero(lambda: not chain.ledger.db.has_held_commit(), "commit to wait for")
            chain.ledger.kill_and_restart()
            release()
        cls.finish(part)

    @classmethod
    def send_with_a_kill_at_random(cls, part, kill):
        for chain in cls.chains:
            chain.start_producer(part)
        # Within the first half of this part, so that the rest is still on its way.
        target = cls.sound.sent + cls.chance.randint(1, len(cls.sound.parts[part]) // 2)
        if kill != cls.kill_producer:
            cls.sound.ledger.db.wait_for_payments(target)
        kill()
        cls.finish(part)

    @classmethod
    def finish(cls, part):
        for chain in cls.chains:
            chain.finish_producer(part)
            wait_for_zero(chain.unapplied, "payments not applied")

    @classmethod
    def kill_ledger(cls):
        for chain in cls.chains:
            chain.ledger.kill_and_restart()

    @classmethod
    def kill_downstream(cls):
        for chain in cls.chains:
            chain.downstream.kill_and_restart()

    @classmethod
    def kill_producer(cls):
        time.sleep(cls.chance.uniform(0, 0.1))
        for chain in cls.chains:
            chain.producer.kill()

    @classmethod
    def kill_database(cls):
        cls.postgres.kill()
        cls.postgres.start()

    @classmethod
    def kill_broker(cls):
        broker("kill")
        broker("start")

    def assert_applied_once(self, chain, ledger, payment_id):
        sums = collections.Counter()
        for payment in chain.payments:
            sums[payment["account"]] += payment["cents"]
        rows = ledger.db.run(f"SELECT {payment_id} FROM inbox")
        applied = collections.Counter(row[0] for row in rows)
        wrong = [payment["id"] for payment in chain.payments if applied[payment["id"]] != 1]
        self.assertEqual(len(wrong), 0, f"not applied once: {wrong[:10]}")
        self.assertEqual(ledger.db.balances(), sums)
        self.assertEqual(ledger.count_messages([f"{ledger.queue}.dlq"]), 0)

    def assert_every_receipt_arrived(self, chain):
        self.assert_applied_once(chain, chain.downstream, "payment->>'payment'")

    def test_each_payment_is_applied_exactly_once(self):
        for chain in self.chains:
            self.assert_applied_once(chain, chain.ledger, "id")

    def test_each_receipt_arrives(self):
        self.assert_every_receipt_arrived(self.sound)

    def test_the_control_loses_receipts(self):
        with self.assertRaisesRegex(AssertionError, "not applied once"):
            self.assert_every_receipt_arrived(self.control)


# The other tests share their broker, and this one kills it. The setting shortens the wait of a
# retry that fell due while the broker was starting.
if "--own-broker" not in sys.argv:
    script = ROOT / "tests/scripts/with-broker"
    os.execv(script, [script, "--rabbit-env", "dead_letter_worker_publisher_confirm_timeout=5000",
                      sys.executable, "-B", *sys.argv, "--own-broker"])
sys.argv.remove("--own-broker")
unittest.main()
