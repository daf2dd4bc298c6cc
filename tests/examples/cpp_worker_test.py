import unittest
from pathlib import Path

from support import NO_RETRIES_LEFT, ExampleTest, reserve_port


class CppWorker(ExampleTest):
    def test_an_exception_from_stoi_is_poison_and_no_crash(self):
        worker = self.start_consumer("worker.cpp")
        for body in (b"many", b"99999999999999999999", b"12"):
            self.publish(body)
        self.assert_dead(b"many", "poison", "stoi")
        self.assert_dead(b"99999999999999999999", "poison", "stoi")
        self.wait_for(lambda: worker.output() == "got an order for 12\n", "the good order")
        self.stop(worker)
        self.assert_left_in_queue(0)

    def test_another_exception_is_transient(self):
        worker = self.start_consumer("worker.cpp", stdout=Path("/dev/full"))
        self.publish(b"12", NO_RETRIES_LEFT)
        self.assert_dead(b"12", "exhausted", "cannot record the order")
        self.stop(worker)

    def test_names_a_broker_that_it_cannot_reach(self):
        with reserve_port() as closed:
            address = f"127.0.0.1:{closed.getsockname()[1]}"
            worker = self.start("worker.cpp", self.queue, env={"RMQRETRY_URL": f"amqp://{address}"})
            self.assert_fails(worker, address)


unittest.main()
