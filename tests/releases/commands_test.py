"""The last release's command (OLD), today's (NEW), and OLD on today's library (RELINKED).

What NEW does with the things that the releases stored is in tests/broker/stored_test.c.
"""

import json
import os
import re
import signal
import subprocess
import unittest
import urllib.request

import pika
from support import PATIENCE_S, ExampleTest, Running

OLD, NEW, RELINKED = (os.environ[name] for name in ("OLD", "NEW", "RELINKED"))
BODY = b"order \xff\x00 \xe2\x82\xac"
HEADERS = {"tenant": "acme", "big": 2**40, "raw": b"\xfe", "path": [1, {"deep": True}]}
PROPERTIES = {"message_id": "m-1", "correlation_id": "c-1", "content_type": "x/y", "timestamp": 7}

# Handlers, which run in the test's folder.
WAIT_FOR_GATE = 'touch started; until [ -e gate ] || [ ! -d "$PWD" ]; do sleep 0.05; done'
NOTE_ATTEMPT = 'cat >body; echo "$RMQRETRY_ATTEMPT $RMQRETRY_ROUTING_KEY" >>attempts'


class CommandTest(ExampleTest):
    def setUp(self):
        super().setUp()
        self.addCleanup((self.folder / "gate").touch)

    def call(self, command, *arguments, code=0):
        result = subprocess.run(
            [command, *map(str, arguments)], capture_output=True, text=True, timeout=PATIENCE_S
        )
        self.assertEqual(result.returncode, code, (result.args, result.stderr))
        return result.stdout

    def json_lines(self, *call):
        return [json.loads(line) for line in self.call(*call).splitlines()]

    def run_worker(self, command, script, *flags):
        handler = ["sh", "-c", f'cd "$0"; {script}', self.folder]
        arguments = [command, "run", self.queue, *flags, "--", *handler]
        running = Running(arguments, self.folder, {}, None)
        self.addCleanup(running.kill)
        self.started.append(running)
        return running

    def send_order(self, **more):
        self.channel.queue_bind(self.queue, "amq.topic", f"{self.queue}.*")
        properties = pika.BasicProperties(delivery_mode=2, headers=HEADERS, **PROPERTIES, **more)
        self.channel.basic_publish("amq.topic", f"{self.queue}.paid", BODY, properties, True)

    def take_order(self, queue):
        """Checks that the producer's part is whole, and returns the headers."""
        self.wait_for(lambda: self.depth(queue), f"a message in {queue}")
        _, properties, body = self.channel.basic_get(queue, auto_ack=True)
        self.assertEqual(body, BODY)
        self.assertEqual({name: getattr(properties, name) for name in PROPERTIES}, PROPERTIES)
        self.assertEqual({name: properties.headers[name] for name in HEADERS}, HEADERS)
        return properties.headers

    def make_dead_letter(self, command):
        self.send_order()
        worker = self.run_worker(command, "echo no customer >&2; exit 65", "--retries", "1")
        self.wait_for_log(worker, "dead-lettered")
        self.stop(worker)

    def fail_once(self, command, *flags):
        """The worker has stopped consuming by the time that its handler fails."""
        worker = self.run_worker(command, f"{WAIT_FOR_GATE}; echo first >&2; exit 1", *flags)
        self.wait_for((self.folder / "started").exists, "the handler")
        worker.process.terminate()
        self.await_no_consumer(self.queue)
        (self.folder / "gate").touch()
        self.assertEqual(worker.exit_status(), 0, worker.log())
        return worker

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def await_no_consumer(self, queue):
        self.wait_for(lambda: self.inspect(queue).consumer_count == 0, "the consumer to go")

    def assert_extends(self, new, old):
        """Objects may have gained keys."""
        if isinstance(old, dict):
            self.assertLessEqual(old.keys(), new.keys())
            for key in old:
                self.assert_extends(new[key], old[key])
        elif isinstance(old, list):
            self.assertEqual(len(new), len(old), (new, old))
            for pair in zip(new, old):
                self.assert_extends(*pair)
        else:
            self.assertEqual(new, old)


class Handover:
    """What one build stored, the other takes over."""

    def test_queues_are_used_as_they_are(self):
        for number, flags in enumerate(
            (
                [],
                ["--quorum", "--dlq-ttl", "7d", "--delays", "1s,5m"],
                ["--exchange", self.queue, "--retries", "1", "--max-retry-after", "4s"],
                ["--retry-queue", f"{self.queue}.wait", "--delay", "3s"],
            )
        ):
            with self.subTest(flags):
                queue = f"{self.queue}-{number}"
                self.call(self.writer, "declare", queue, *flags)
                status = [self.writer, "status", queue, "--json", *flags]
                before = self.json_lines(*status)
                self.call(self.reader, "declare", queue, *flags)
                self.assertEqual(self.json_lines(*status), before)

    def test_a_waiting_retry_keeps_its_count_and_its_history(self):
        policy = ["--delay", "100ms", "--retries", "2"]
        self.send_order()
        writer = self.fail_once(self.writer, *policy)
        reader = self.run_worker(self.reader, f"{NOTE_ATTEMPT}; echo last >&2; exit 1", *policy)
        self.wait_for_log(reader, "dead-lettered")
        headers = self.take_order(self.dlq)
        self.assertEqual(self.lines("attempts"), [f"{n} {self.queue}.paid" for n in (2, 3)])
        self.assertEqual((headers["x-retry-count"], headers["x-failure-class"]), (2, "exhausted"))
        self.assertIn("first", headers["x-first-failure-reason"])
        self.assertIn("last", headers["x-failure-reason"])
        self.assertIn(headers["x-failure-id"], writer.log())
        self.assertEqual(headers["x-original-exchange"], "amq.topic")

    def test_a_dead_letter_is_replayed(self):
        self.make_dead_letter(self.writer)
        [letter] = self.json_lines(self.writer, "list", self.dlq, "--json")
        self.call(self.reader, "replay", self.dlq, "--id", letter["id"], "--class", "poison")
        headers = self.take_order(self.queue)
        self.assertEqual((headers["x-replay-count"], headers["x-failure-id"]), (1, letter["id"]))
        self.assertEqual(self.depth(self.dlq), 0)

    def test_an_export_is_imported(self):
        self.make_dead_letter(self.writer)
        self.call(self.writer, "export", self.dlq, self.folder / "letters.jsonl")
        self.call(self.reader, "import", self.folder / "letters.jsonl")
        self.assertIn("no customer", self.take_order(self.queue)["x-failure-reason"])

    def test_a_crash_suspect_is_handled(self):
        # The suspect waits for three stop timeouts.
        policy = ["--delay", "100ms", "--retries", "1", "--stop-timeout", "3s"]
        suspects, started = f"{self.queue}.suspect", self.folder / "started"
        self.send_order()
        for _ in range(5):
            writer = self.run_worker(self.writer, WAIT_FOR_GATE, *policy)
            self.wait_for(started.exists, "the handler")
            writer.kill()
            started.unlink()
            self.wait_for(lambda: self.depth(self.queue) or self.depth(suspects), "its return")
            if self.depth(suspects):
                break
        self.assertEqual(self.depth(suspects), 1)

        reader = self.run_worker(self.reader, NOTE_ATTEMPT, *policy)
        self.wait_for(lambda: self.lines("attempts"), "the suspect to run")
        self.stop(reader)
        self.assertEqual(self.lines("attempts"), [f"1 {self.queue}.paid"])
        self.assertEqual((self.folder / "body").read_bytes(), BODY)
        self.assertEqual([self.depth(queue) for queue in (self.queue, suspects, self.dlq)], [0] * 3)

    def test_the_counts_by_code_go_on(self):
        policy = ["--retries", "5", "--on-exit", "1=100ms,100ms"]
        self.send_order()
        self.fail_once(self.writer, *policy)
        reader = self.run_worker(self.reader, f"{NOTE_ATTEMPT}; exit 1", *policy)
        self.wait_for_log(reader, "dead-lettered")
        self.assertEqual(self.take_order(self.dlq)["x-retry-counts-by-code"], "1=2")
        self.assertEqual(self.lines("attempts"), [f"{n} {self.queue}.paid" for n in (2, 3)])

    def test_a_keyed_retry_is_sent_back_with_its_key(self):
        policy = ["--keep-routing-key", "--delay", "1h", "--retries", "1"]
        self.send_order()
        self.fail_once(self.writer, *policy)
        self.call(self.reader, "retry-now", self.queue, *policy)
        self.wait_for(lambda: self.depth(self.queue), "the retry")
        method, properties, body = self.channel.basic_get(self.queue, auto_ack=True)
        self.assertEqual((method.routing_key, body), (f"{self.queue}.paid", BODY))
        self.assertEqual(properties.headers["x-retry-count"], 1)

    def test_a_waiting_retry_with_a_high_priority_is_found(self):
        policy = ["--delay", "1h", "--retries", "1"]
        self.channel.queue_delete(self.queue)
        self.call(self.writer, "declare", self.queue, "--quorum", *policy)
        self.send_order(priority=9)
        writer = self.run_worker(self.writer, "exit 1", *policy)
        self.wait_for_log(writer, "retried")
        self.stop(writer)
        self.call(self.reader, "retry-now", self.queue, *policy)
        reader = self.run_worker(self.reader, f"{NOTE_ATTEMPT}; exit 1", *policy)
        self.wait_for_log(reader, "dead-lettered")
        self.assertEqual(self.lines("attempts"), [f"2 {self.queue}.paid"])
        _, properties, body = self.channel.basic_get(self.dlq, auto_ack=True)
        self.assertEqual((properties.priority, body), (9, BODY))


class Rollback(Handover, CommandTest):
    writer, reader = NEW, OLD


class LibraryUpgrade(Handover, CommandTest):
    writer, reader = OLD, RELINKED


class Scripts(CommandTest):
    """What a script that was written for the release relies on."""

    def test_every_flag_is_still_there(self):
        commands = re.findall(r"^  ([a-z-]+) ", self.call(OLD, "--help").split("Example")[0], re.M)
        self.assertGreaterEqual(len(commands), 10)
        for command in commands:
            old, new = (
                set(re.findall(r"^  (--[a-z-]+)", self.call(build, command, "--help"), re.M))
                for build in (OLD, NEW)
            )
            self.assertIn("--url", old)
            self.assertEqual(old - new, set(), command)

    def test_json_keeps_its_keys_and_values(self):
        # A quorum DLQ would count each read in a header.
        self.channel.queue_declare(self.dlq, durable=True)
        self.make_dead_letter(OLD)
        for arguments in (
            ["list", self.dlq, "--json"],
            ["summary", self.dlq, "--json"],
            ["replay", self.dlq, "--dry-run", "--json"],
            ["export", self.dlq, "-"],
            ["status", self.queue, "--retries", "1", "--json"],
        ):
            with self.subTest(arguments):
                old = self.json_lines(OLD, *arguments)
                self.assertTrue(old)
                self.assert_extends(self.json_lines(NEW, *arguments), old)

    def test_exit_codes_stay(self):
        self.make_dead_letter(OLD)
        for code, *arguments in (
            (1, "status", self.queue, "--max-dead", "0"),
            (1, "list", f"{self.queue}-missing"),
            (1, "replay", self.dlq, "--id", "ffffffffffffffff"),
            (0, "replay", self.dlq, "--class", "crash"),
            (2, "list"),
            (2, "run", self.queue, "--delay", "soon", "--", "true"),
        ):
            for build in (OLD, NEW):
                self.call(build, *arguments, code=code)

    def series(self, command):
        worker = self.run_worker(command, "true", "--metrics", "127.0.0.1:0", "--retries", "1")
        url = self.wait_for(lambda: re.search(r"http://\S+/metrics", worker.log()), "its port")[0]
        self.wait_for(lambda: self.inspect(self.queue).consumer_count, "a consumer")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def scrape():
            with direct.open(url, timeout=PATIENCE_S) as reply:
                lines = reply.read().decode().splitlines()
            depths = [line for line in lines if line.startswith("rmqretry_queue_messages")]
            return any(self.dlq in line for line in depths) and lines

        lines = self.wait_for(scrape, "a scrape that the broker answered in time")
        self.stop(worker)
        self.await_no_consumer(self.queue)
        return {line.rsplit(" ", 1)[0] for line in lines if line.startswith("rmqretry_")}

    def test_every_metric_is_still_there(self):
        old = self.series(OLD)
        self.assertGreater(len(old), 20)
        self.assertEqual(old - self.series(NEW), set())


class SharedQueue(CommandTest):
    # A body is a number. Multiples of 10 are poison, and the others succeed at the third attempt.
    SCRIPT = """
        read -r n; echo "$n $RMQRETRY_ATTEMPT {name}" >>runs
        [ $((n % 10)) != 0 ] || exit 65
        [ "$RMQRETRY_ATTEMPT" = 3 ] && echo "$n" >>handled"""

    def worker(self, name):
        flags = ["--retries", "2", "--delay", "100ms", "--workers", "2", "--prefetch", "4"]
        return self.run_worker(os.environ[name], self.SCRIPT.format(name=name), *flags)

    def test_an_old_and_a_new_worker_lose_nothing(self):
        workers = {name: self.worker(name) for name in ("OLD", "NEW")}
        sent = 0
        for victim in ("OLD", "NEW", None):
            for worker in workers.values():
                self.wait_for_log(worker, "consuming")
            runs = len(self.lines("runs"))
            for sent in range(sent + 1, sent + 51):
                self.publish(f"{sent}\n".encode())
            if victim:
                self.wait_for(lambda: len(self.lines("runs")) > runs + 20, "work")
                workers[victim].kill()
                workers[victim] = self.worker(victim)

        poison = {str(n) for n in range(10, sent + 1, 10)}
        good = {str(n) for n in range(1, sent + 1)} - poison
        self.wait_for(lambda: set(self.lines("handled")) == good, "every good message")
        dead = set()
        while not poison <= dead:
            dead.add(self.take(self.dlq)[0].decode().strip())
        self.assertEqual(dead, poison)
        for worker in workers.values():
            self.stop(worker, signal.SIGINT)

        runs = map(str.split, self.lines("runs"))
        ran_in = {(n, int(attempt)): name for n, attempt, name in runs}
        handovers = {(ran_in[n, first], ran_in[n, first + 1]) for n in good for first in (1, 2)}
        self.assertLessEqual({("OLD", "NEW"), ("NEW", "OLD")}, handovers)


class SharedQueueThatNeedsItsKey(SharedQueue):
    """Only the new worker keeps the routing key, so the two have different retry queues."""

    def setUp(self):
        super().setUp()
        self.channel.queue_delete(self.queue)
        arguments = {"x-dead-letter-exchange": "amq.topic"}
        self.channel.queue_declare(self.queue, durable=True, arguments=arguments)

    def tearDown(self):
        self.channel.exchange_declare(f"{self.queue}.return", passive=True)


unittest.main()
