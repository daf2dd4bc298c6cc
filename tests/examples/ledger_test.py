import fcntl
import json
import os
import shutil
import signal
import struct
import subprocess
import termios
import unittest
from pathlib import Path

from postgres import Database, Postgres
from support import EXAMPLES, NO_RETRIES_LEFT, ExampleTest, build

SERVER = Postgres()
ZOE = "Zoë O'Hara"


def payment(payment_id, cents=100, account=ZOE):
    return json.dumps({"id": payment_id, "account": account, "cents": cents}).encode()


def pointers_in_pipes(pid):
    """How many payments the ledger's handler has passed to its writer, which has not read them."""
    most = 0
    for path in Path(f"/proc/{pid}/fd").iterdir():
        if int(path.name) > 2 and path.is_fifo():
            pipe = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            most = max(most, *struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4))))
            os.close(pipe)
    return most // struct.calcsize("P")


class Ledger(ExampleTest):
    def setUp(self):
        super().setUp()
        self.db = Database()
        self.receipts = f"{self.queue}-receipts"
        self.channel.queue_declare(self.receipts, durable=True)

    def start_ledger(self):
        return self.start_consumer("ledger", self.receipts, env=self.db.env)

    def receipt(self):
        def get():
            method, properties, body = self.channel.basic_get(self.receipts, auto_ack=True)
            return method and (properties.message_id, json.loads(body))

        message_id, receipt = self.wait_for(get, "a receipt")
        self.assertEqual(message_id, receipt["id"])
        return receipt

    def fail_inserts(self, payment_id, condition):
        self.db.run(f"""
            CREATE FUNCTION fail() RETURNS trigger AS $$
                BEGIN RAISE {condition}; END $$ LANGUAGE plpgsql;
            CREATE TRIGGER fail BEFORE INSERT ON inbox FOR EACH ROW WHEN (new.id = '{payment_id}')
                EXECUTE FUNCTION fail()""")

    def test_a_duplicate_changes_nothing_and_gets_the_same_receipt(self):
        ledger = self.start_ledger()
        receipts = []
        for body in (payment("A", 100), payment("B", 20), payment("A", 100)):
            self.publish(body)
            receipts.append(self.receipt())
        self.assertEqual([receipt["balance"] for receipt in receipts], [100, 120, 100])
        self.assertEqual(receipts[2], receipts[0])
        self.assertEqual(self.db.balances(), {ZOE: 120})
        self.stop(ledger)
        self.assert_left_in_queue(0)

    def test_a_death_between_the_commit_and_the_receipt_loses_nothing(self):
        release = self.db.hold_commits()
        ledger = self.start_ledger()
        self.publish(payment("A"))
        self.wait_for(self.db.has_held_commit, "the commit")
        ledger.kill()
        release()
        self.wait_for(self.db.balances, "the commit to end")
        self.assert_left_in_queue(1)
        self.assertEqual(self.depth(self.receipts), 0)
        self.start_ledger()
        self.assertEqual(self.receipt()["payment"], "A")
        self.assertEqual(self.db.balances(), {ZOE: 100})

    def test_a_bad_payment_is_poison(self):
        self.start_ledger()
        self.publish(payment("A", 100))
        self.receipt()
        for body, reason in [
            (b"", "type json"),
            (b"\xff{", "invalid byte sequence"),
            (b'{"id": "B"}\0', "invalid byte sequence"),
            (b"[" * 1000000, "stack depth"),
            (b"[]", "null value"),
            (b'{"id": "B", "cents": 1}', "null value"),
            (b'{"id": "B", "account": "ada"}', "null value"),
            (payment("B", 1.5), "bigint"),
            (payment("B", 2**63 - 1), "out of range"),
            (payment(""), "check constraint"),
            (payment("B", -101), "no_overdraft"),
            (payment("A", 999), "other details"),
        ]:
            self.publish(body)
            self.assert_dead(body, "poison", reason)
        self.assertEqual(self.db.balances(), {ZOE: 100})
        self.assertEqual((self.db.count("inbox"), self.depth(self.receipts)), (1, 0))

    def test_all_that_arrives_during_a_commit_shares_the_next(self):
        release = self.db.hold_commits()
        ledger = self.start_ledger()
        self.publish(payment("first", 1))
        self.wait_for(self.db.has_held_commit, "the commit")
        for number in range(20):
            self.publish(payment(str(number), 1))
        self.wait_for(lambda: pointers_in_pipes(ledger.process.pid) == 20, "a whole batch")
        release()
        self.db.wait_for_payments(21)
        self.assertEqual(self.db.count("(SELECT DISTINCT xmin::text FROM inbox) AS commits"), 2)

    def test_payments_share_commits_and_a_bad_one_fails_alone(self):
        for number in range(600):
            self.publish(payment(str(number), 1))
            if number == 200:
                self.publish(payment("bad", 1.5))
        ledger = self.start_ledger()
        self.assert_dead(payment("bad", 1.5), "poison", "bigint")
        self.wait_for(lambda: self.depth(self.receipts) >= 600, "the receipts")
        self.stop(ledger)
        self.assertEqual((self.db.balances(), self.depth(self.receipts)), ({ZOE: 600}, 600))
        self.assertNotIn("retried", ledger.log())
        self.assertLess(self.db.count("(SELECT DISTINCT xmin::text FROM inbox) AS commits"), 600)

    def test_a_deadlock_is_transient_and_sends_no_receipt_early(self):
        self.fail_inserts("B", "deadlock_detected")
        for payment_id in "ABC":
            self.publish(payment(payment_id))
        ledger = self.start_ledger()
        self.wait_for_log(ledger, "deadlock_detected")
        self.db.run("DROP TRIGGER fail ON inbox")
        self.assertEqual(sorted(self.receipt()["payment"] for _ in range(3)), list("ABC"))
        self.stop(ledger)
        self.assertEqual(self.db.balances(), {ZOE: 300})
        self.assertEqual((self.depth(self.receipts), self.depth(self.dlq)), (0, 0))

    def test_a_lost_connection_is_transient(self):
        ledger = self.start_ledger()
        self.publish(payment("A"))
        self.receipt()
        SERVER.kill()
        self.publish(payment("B"))
        self.wait_for_log(ledger, "retry 1 of 5")
        SERVER.start()
        self.assertEqual(self.receipt()["balance"], 200)

    def test_two_ledgers_do_not_deadlock(self):
        for number in range(1000):
            self.publish(payment(str(number), 1, account=str(number * number % 17)))
        release = self.db.hold_commits()
        ledgers = [self.start("ledger", self.queue, self.receipts, env=self.db.env) for _ in "12"]
        self.wait_for(lambda: self.inspect(self.queue).consumer_count >= 2, "both")
        release()
        self.wait_for(lambda: self.db.count("inbox") == 1000, "every payment")
        self.assertEqual(sum(self.db.balances().values()), 1000)
        self.assertNotIn("deadlock", ledgers[0].log() + ledgers[1].log())

    def test_a_ledger_that_freezes_in_a_transaction_holds_up_no_other(self):
        release = self.db.hold_commits()
        self.db.run("""CREATE TRIGGER early BEFORE INSERT ON inbox
                       FOR EACH STATEMENT EXECUTE FUNCTION hold()""")
        frozen = self.start_ledger()
        self.publish(payment("A"))
        self.wait_for(self.db.has_held_commit, "the insert")
        frozen.process.send_signal(signal.SIGSTOP)
        # Its threads run on for a moment after the signal is sent.
        os.waitpid(frozen.process.pid, os.WUNTRACED)
        release()
        # The frozen ledger still takes deliveries, so the other has a queue of its own.
        other = f"{self.queue}-other"
        self.channel.queue_declare(other, durable=True)
        self.start("ledger", other, self.receipts, env=self.db.env)
        self.publish(payment("B", 20), queue=other)
        self.assertEqual(self.receipt()["payment"], "B")
        frozen.process.send_signal(signal.SIGCONT)
        self.assertEqual(self.receipt()["payment"], "A")
        self.assertEqual(self.db.balances(), {ZOE: 120})

    def test_a_replayed_payment_is_applied_once(self):
        self.fail_inserts("A", "disk_full")
        ledger = self.start_ledger()
        self.publish(payment("A"), NO_RETRIES_LEFT)
        self.publish(payment("A"), NO_RETRIES_LEFT)
        self.wait_for_log(ledger, "as exhausted", times=2)
        self.db.run("DROP TRIGGER fail ON inbox")
        self.start("replayer", self.queue, 1)
        self.assertEqual(self.receipt(), self.receipt())
        self.assertEqual(self.db.balances(), {ZOE: 100})

    def test_only_old_rows_are_pruned(self):
        ledger = self.start_ledger()
        for payment_id, days in (("old", 91), ("recent", 89), ("new", 0)):
            self.publish(payment(payment_id))
            self.receipt()
            self.db.run(f"""UPDATE inbox SET applied_at = now() - interval '{days} days'
                            WHERE id = '{payment_id}'""")
        self.stop(ledger)
        self.assertEqual(self.db.run("SELECT id FROM inbox ORDER BY id"), [["new"], ["recent"]])
        self.assertEqual((self.db.count("follow_ups"), self.db.balances()), (2, {ZOE: 300}))

    def test_systemd_accepts_the_unit(self):
        # The check wants the program to exist, and only warns of a misspelt setting.
        shutil.copy(build("ledger"), self.folder / "ledger")
        unit = self.folder / "ledger.service"
        text = (EXAMPLES / unit.name).read_text()
        unit.write_text(text.replace("/usr/local/bin", str(self.folder)))
        result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertNotIn(unit.name, result.stderr)


unittest.main()
