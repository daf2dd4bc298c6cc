import unittest

import pika

from support import ExampleTest


class Pipeline(ExampleTest):
    def setUp(self):
        super().setUp()
        self.out = f"{self.queue}-out"

    def send(self, body, correlation_id):
        properties = pika.BasicProperties(delivery_mode=2, correlation_id=correlation_id)
        self.channel.basic_publish("", self.queue, body, properties)

    def outputs(self, count):
        self.wait_for(lambda: self.depth(self.out) == count, f"{count} outputs")
        taken = [self.channel.basic_get(self.out, auto_ack=True) for _ in range(count)]
        return [(body, properties.correlation_id) for _, properties, body in taken]

    def test_each_input_has_one_output_with_its_correlation_id(self):
        self.channel.queue_declare(self.out, durable=True)
        pipeline = self.start_consumer("pipeline", self.out)
        self.send(b"one\0\xff", "first")
        self.send(b"", None)
        self.assertEqual(self.outputs(2), [(b"ONE\0\xff", "first"), (b"", None)])
        self.stop(pipeline)
        self.assert_left_in_queue(0)

    def test_a_kill_before_the_output_is_safe_loses_nothing(self):
        pipeline = self.start_consumer("pipeline", self.out)
        self.send(b"one", "first")
        self.wait_for_log(pipeline, f"routing key '{self.out}' was not taken")
        pipeline.kill()
        self.assert_left_in_queue(1)
        self.channel.queue_declare(self.out, durable=True)
        self.start_consumer("pipeline", self.out)
        self.assertEqual(self.outputs(1), [(b"ONE", "first")])


unittest.main()
