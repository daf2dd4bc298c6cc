import http.client
import json
import re
import shutil
import sqlite3
import subprocess
import unittest

from support import EXAMPLES, NO_RETRIES_LEFT, ExampleTest, build, reserve_port


def order(order_id, cents=100):
    return json.dumps({"id": order_id, "customer": "Zoë O'Hara", "cents": cents}).encode()


class OrderService(ExampleTest):
    def setUp(self):
        super().setUp()
        self.path = self.folder / "orders.db"
        self.start_service()
        self.db = sqlite3.connect(self.path, isolation_level=None, timeout=30)
        self.addCleanup(self.db.close)

    def start_service(self):
        with reserve_port() as holder:
            self.port = holder.getsockname()[1]
        self.service = self.start_consumer("order_service", self.path, self.port)

    def rows(self):
        return self.db.execute("SELECT id, customer, cents FROM orders ORDER BY id").fetchall()

    def metrics(self):
        client = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        self.addCleanup(client.close)
        client.request("GET", "/metrics")
        return client.getresponse().read().decode()

    def wait_for_successes(self, count):
        line = rf'^rmqretry_.*outcome="succeeded".* {count}$'
        self.wait_for(lambda: re.search(line, self.metrics(), re.M), f"{count} successes")

    def test_a_redelivered_order_is_stored_once(self):
        self.publish(order("A"))
        self.wait_for_successes(1)
        self.stop(self.service)
        self.assert_left_in_queue(0)
        self.publish(order("A"))
        self.channel.basic_reject(self.channel.basic_get(self.queue)[0].delivery_tag)
        self.start_service()
        self.wait_for_successes(1)
        self.assertEqual(self.rows(), [("A", "Zoë O'Hara", 100)])
        self.assertEqual(self.depth(self.dlq), 0)

    def test_a_kill_loses_no_order(self):
        self.db.execute("BEGIN IMMEDIATE")
        ids = [f"{number:02}" for number in range(30)]
        for order_id in ids:
            self.publish(order(order_id))
        self.wait_for(lambda: self.depth(self.queue) < len(ids), "deliveries")
        self.service.kill()
        self.db.execute("ROLLBACK")
        self.wait_for(lambda: self.inspect(self.queue).consumer_count == 0, "the consumer to go")
        self.start_service()
        self.wait_for(lambda: [row[0] for row in self.rows()] == ids, "every order")

    def test_a_locked_database_is_transient(self):
        self.db.execute("BEGIN IMMEDIATE")
        self.publish(order("A"))
        self.wait_for_log(self.service, "order A: database is locked")
        self.db.execute("ROLLBACK")
        self.wait_for(self.rows, "the retry")
        self.assertEqual(self.depth(self.dlq), 0)

    def test_a_replayed_order_is_stored_once(self):
        self.publish(order("A"))
        self.wait_for_successes(1)
        self.db.execute("BEGIN IMMEDIATE")
        self.publish(order("A"), NO_RETRIES_LEFT)
        self.publish(order("B"), NO_RETRIES_LEFT)
        self.wait_for_log(self.service, "as exhausted", times=2)
        self.db.execute("ROLLBACK")
        self.start("replayer", self.queue, 1)
        self.wait_for_successes(3)
        self.assertEqual([row[0] for row in self.rows()], ["A", "B"])

    def test_a_malformed_order_is_poison(self):
        for body, reason in [
            (b"", "malformed"),
            (b"\xff{", "malformed"),
            (b"[]", "malformed"),
            (b'{"id": "A", "cents": 1}', "customer"),
            (b'{"id": "A", "customer": "c", "cents": 1, "cents": 2}', "duplicate"),
            (order("A", 1.5), "integer"),
            (order("A", 2**70), "too big"),
            (order("A\0B"), "malformed"),
            (order("A", -1), "above 0"),
            (order(""), "needs an id"),
        ]:
            self.publish(body)
            self.assert_dead(body, "poison", reason)
        self.assertEqual(self.rows(), [])

    def test_another_order_with_a_used_id_is_poison(self):
        self.publish(order("A", 100))
        self.wait_for(self.rows, "the first order")
        self.publish(order("A", 999))
        self.assert_dead(order("A", 999), "poison", "other details")
        self.assertEqual(self.rows()[0][2], 100)

    def test_a_bad_order_fails_alone_in_its_group(self):
        self.stop(self.service)
        ids = [f"{number:03}" for number in range(300)]
        for order_id in ids:
            self.publish(order(order_id))
            if order_id == "200":
                self.publish(order("199", 999))
        earlier = self.commits()
        self.start_service()
        self.wait_for_successes(len(ids))
        self.assert_dead(order("199", 999), "poison", "other details")
        self.assertEqual([(row[0], row[2]) for row in self.rows()], [(each, 100) for each in ids])
        self.assertNotIn("retried", self.service.log())
        self.assertLess(self.commits() - earlier, len(ids))

    def commits(self):
        """A frame of SQLite's write-ahead log that ends a commit gives the database's size."""
        path = self.path.with_name("orders.db-wal")
        log = path.read_bytes() if path.exists() else b""
        frame = 24 + int.from_bytes(log[8:12], "big")
        return sum(any(log[at + 4:at + 8]) for at in range(32, len(log), frame))

    def test_a_group_that_fails_midway_loses_no_order(self):
        self.db.execute(
            "CREATE TRIGGER full BEFORE INSERT ON orders WHEN new.id = 'B'"
            " BEGIN SELECT raise(FAIL, 'the disk is full'); END"
        )
        self.stop(self.service)
        for order_id in "ABC":
            self.publish(order(order_id))
        self.start_service()
        self.wait_for_log(self.service, "order B: the disk is full")
        self.db.execute("DROP TRIGGER full")
        self.wait_for_successes(3)
        self.assertEqual([row[0] for row in self.rows()], ["A", "B", "C"])

    def test_a_port_in_use_is_an_error(self):
        second = self.start("order_service", self.queue, self.path, self.port)
        self.assert_fails(second, "cannot serve metrics")


class Unit(ExampleTest):
    def test_systemd_accepts_it(self):
        # The check wants the program to exist, and only warns of a misspelt setting.
        shutil.copy(build("order_service"), self.folder / "order_service")
        unit = self.folder / "order_service.service"
        text = (EXAMPLES / unit.name).read_text()
        unit.write_text(text.replace("/usr/local/bin", str(self.folder)))
        result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertNotIn(unit.name, result.stderr)


unittest.main()
