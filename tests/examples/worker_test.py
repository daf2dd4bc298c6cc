import signal
import unittest
from pathlib import Path

from support import NO_RETRIES_LEFT, ExampleTest, reserve_port


class Worker(ExampleTest):
    def test_handles_an_order_and_dead_letters_an_empty_one(self):
        worker = self.start_consumer("worker")
        self.publish(b"12345")
        self.publish(b"")
        self.assert_dead(b"", "poison", "the order is empty")
        self.stop(worker, signal.SIGINT)
        self.assertRegex(worker.log(), rf"dead_lettered \[{self.queue}\] .*the order is empty")
        self.assertEqual(worker.output(), "got an order of 5 bytes\n")
        self.assert_left_in_queue(0)

    def test_a_failed_write_is_transient(self):
        worker = self.start_consumer("worker", stdout=Path("/dev/full"))
        self.publish(b"order", NO_RETRIES_LEFT)
        self.assert_dead(b"order", "exhausted", "cannot record the order")
        self.stop(worker)

    def test_an_outage_opens_the_breaker(self):
        worker = self.start_consumer("worker", stdout=Path("/dev/full"))
        for _ in range(30):
            self.publish(b"order")
        self.wait_for_log(worker, "breaker_opened")
        self.stop(worker)

    def test_names_a_broker_that_it_cannot_reach(self):
        with reserve_port() as closed:
            address = f"127.0.0.1:{closed.getsockname()[1]}"
            worker = self.start("worker", env={"RMQRETRY_URL": f"amqp://me:hunter2@{address}"})
            self.assert_fails(worker, address)
        self.assertNotIn("hunter2", worker.log())


unittest.main()
