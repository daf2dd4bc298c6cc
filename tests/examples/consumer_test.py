import errno
import subprocess
import time
import unittest

from support import EXAMPLES, NO_RETRIES_LEFT, ExampleTest

MISSING = "No such file or directory"
REASON = f"error {errno.ENOENT}"


class Consumer(ExampleTest):
    def setUp(self):
        super().setUp()
        # Writes fail until the test makes the folder.
        self.file = self.folder / "later" / "orders.txt"

    def mend_and_expect(self, consumer, text):
        self.file.parent.mkdir()
        self.wait_for(lambda: self.file.exists() and self.file.read_text(), "the line")
        self.stop(consumer)
        self.assertEqual(self.file.read_text(), text)
        self.assert_left_in_queue(0)

    def test_adopting_takes_fourteen_lines_and_makes_the_program_no_longer(self):
        command = ["diff", "consumer_before.c", "consumer_after.c"]
        lines = subprocess.run(command, cwd=EXAMPLES, capture_output=True, text=True).stdout
        signs = [line[0] for line in lines.splitlines()]
        self.assertIn(signs.count(">"), range(1, 15), lines)
        self.assertLessEqual(signs.count(">"), signs.count("<"), lines)

    def test_before_requeues_a_failure_without_limit(self):
        consumer = self.start_consumer("consumer_before", self.file)
        self.publish(b"order")
        self.wait_for_log(consumer, MISSING, times=20)
        self.mend_and_expect(consumer, "order\n")

    def test_after_retries_a_failure_later(self):
        consumer = self.start_consumer("consumer_after", self.file)
        published_at = time.monotonic()
        self.publish(b"order")
        self.wait_for_log(consumer, REASON)
        self.mend_and_expect(consumer, "order\n")
        self.assertGreaterEqual(time.monotonic() - published_at, 1)

    def test_after_dead_letters_a_failure_with_no_retries_left(self):
        consumer = self.start_consumer("consumer_after", self.file)
        self.publish(b"order", NO_RETRIES_LEFT)
        self.assert_dead(b"order", "exhausted", REASON)
        self.stop(consumer)
        self.assert_left_in_queue(0)

    def test_after_goes_on_past_a_refused_copy_and_keeps_that_message_if_stopped(self):
        self.fill_dlq()
        consumer = self.start_consumer("consumer_after", self.file)
        self.publish(b"order", NO_RETRIES_LEFT)
        self.wait_for_log(consumer, "copy_refused")
        self.file.parent.mkdir()
        self.publish(b"next")
        self.wait_for(lambda: self.file.exists() and self.file.read_text(), "the next line")
        consumer.process.terminate()
        self.assert_fails(consumer, "copies not yet safe")
        self.assertEqual(self.file.read_text(), "next\n")
        self.assert_left_in_queue(1)

    def test_neither_goes_deaf_when_its_queue_is_deleted_and_declared_again(self):
        for name, cause in [("consumer_before", "cannot receive"), ("consumer_after", "cancelled")]:
            consumer = self.start_consumer(name, self.file)
            self.channel.queue_delete(self.queue)
            self.channel.queue_declare(self.queue, durable=True)
            self.assert_fails(consumer, cause)
            self.assertNotIn("warning", consumer.log())

    def test_both_refuse_a_missing_queue(self):
        typo = f"{self.queue}-typo"
        self.assert_fails(self.start("consumer_before", typo, self.file), "does the queue exist")
        self.assert_fails(self.start("consumer_after", typo, self.file), typo)


unittest.main()
