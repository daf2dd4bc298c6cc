import signal
import subprocess
import unittest
from pathlib import Path

from support import ExampleTest


class EventLoop(ExampleTest):
    def wait_for_orders(self, loop, count):
        self.wait_for(lambda: loop.output().count("got an order") == count, f"{count} orders")

    def test_settles_a_backlog_larger_than_its_prefetch(self):
        for _ in range(150):
            self.publish(b"order")
            self.publish(b"")
        loop = self.start_consumer("event_loop")
        self.wait_for_orders(loop, 150)
        self.wait_for_log(loop, "as poison", times=150)
        self.stop(loop, signal.SIGINT)
        self.assert_left_in_queue(0)
        self.wait_for(lambda: self.depth(self.dlq) == 150, "every dead letter")

    def test_a_transient_failure_comes_back(self):
        loop = self.start_consumer("event_loop", stdout=Path("/dev/full"))
        self.publish(b"order")
        self.wait_for_log(loop, "retry 2 of 5")
        self.stop(loop)
        self.assertEqual(self.depth(self.dlq), 0)

    def start_with_a_refused_copy(self):
        self.fill_dlq()
        loop = self.start_consumer("event_loop")
        self.publish(b"")
        self.wait_for_log(loop, "copy_refused")
        self.publish(b"order")
        self.wait_for_orders(loop, 1)
        return loop

    def test_a_refused_copy_holds_up_the_stop_and_no_other_message(self):
        loop = self.start_with_a_refused_copy()
        loop.process.terminate()
        self.assertRaises(subprocess.TimeoutExpired, loop.process.wait, 0.5)
        self.take(self.dlq)
        self.assertEqual(loop.exit_status(), 0, loop.log())
        self.assert_dead(b"", "poison", "Invalid argument")
        self.assert_left_in_queue(0)

    def test_a_message_is_not_acked_before_its_copy_is_safe(self):
        self.start_with_a_refused_copy().kill()
        self.assertEqual(self.take(self.queue)[0], b"")

    def test_refuses_a_missing_queue(self):
        self.assert_fails(self.start("event_loop", f"{self.queue}-typo"), f"{self.queue}-typo")

    def test_it_does_not_go_deaf_when_its_queue_is_deleted_and_declared_again(self):
        loop = self.start_consumer("event_loop")
        self.channel.queue_delete(self.queue)
        self.channel.queue_declare(self.queue, durable=True)
        self.assert_fails(loop, "cancelled the consumer")


unittest.main()
