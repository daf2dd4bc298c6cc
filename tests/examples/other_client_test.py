"""A client that is not librabbitmq: pika consumes and acks, and calls the library by ctypes."""

import ctypes
import os
import unittest
from ctypes import POINTER, byref, c_char, c_char_p, c_int, c_int64, c_size_t, c_void_p

import pika
from support import ExampleTest

RMQR_E_INVALID = 1
RMQR_EVENT_WARNING = 14


class Bytes(ctypes.Structure):
    _fields_ = [("len", c_size_t), ("bytes", c_char_p)]


class Error(ctypes.Structure):
    _fields_ = [("status", c_int), ("text", c_char * 512)]


class Event(ctypes.Structure):
    _fields_ = [("type", c_int), ("name", c_char_p), ("text", c_char_p)]


class Handle(c_void_p):
    """Unlike c_void_p itself, ctypes does not turn this into an int."""


EventCallback = ctypes.CFUNCTYPE(None, POINTER(Event), c_void_p)
library = ctypes.CDLL("librmqretry.so.1")
for name in ("options_new", "engine_new", "message_new", "message_from_wire", "poll"):
    getattr(library, f"rmqr_{name}").restype = Handle


def as_bytes(*values):
    return [Bytes(len(value), value) for value in values]


class OtherClient(ExampleTest):
    def setUp(self):
        super().setUp()
        self.error = Error()
        self.warnings = []
        self.callback = EventCallback(self.on_event)
        options = library.rmqr_options_new(os.environb[b"RMQRETRY_URL"], self.queue.encode())
        library.rmqr_options_set_retries(options, 2)
        library.rmqr_options_set_delay_ms(options, c_int64(10))
        library.rmqr_options_set_event_callback(options, self.callback, None)
        self.engine = library.rmqr_engine_new(options, byref(self.error))
        library.rmqr_options_free(options)
        self.assertTrue(self.engine, self.error.text)
        self.addCleanup(library.rmqr_engine_free, self.engine)

    def on_event(self, event, _):
        if event[0].type == RMQR_EVENT_WARNING and b"retry count" in event[0].text:
            self.warnings.append(event[0].text)

    def from_wire(self, encoded, *parts):
        arguments = as_bytes(encoded, *parts)
        return library.rmqr_message_from_wire(self.engine, *arguments, byref(self.error))

    def with_properties(self, properties, *parts):
        return self.from_wire(b"".join(properties.encode()), *parts)

    def without_properties(self, _, *parts):
        return library.rmqr_message_new(self.engine, None, *as_bytes(*parts), byref(self.error))

    def fail_next(self, construct):
        """Returns which attempt the library took it for."""

        def get():
            delivery = self.channel.basic_get(self.queue)
            return delivery[0] and delivery

        method, properties, body = self.wait_for(get, "a delivery")
        message = construct(properties, body, method.exchange.encode(), method.routing_key.encode())
        self.assertTrue(message, self.error.text)
        attempt = library.rmqr_message_attempt(message)
        self.assertEqual(library.rmqr_submit(self.engine, message, 5, b"no", None, None), 0)
        self.wait_for(lambda: library.rmqr_poll(self.engine, None), "the copy")
        self.channel.basic_ack(method.delivery_tag)
        library.rmqr_message_free(message)
        return attempt

    def test_retries_count_up_and_end_in_a_dead_letter(self):
        headers = {"tenant": "acme", "path": [1, {"deep": True}]}
        self.publish(b"order", headers, message_id="order-7")
        self.assertEqual([self.fail_next(self.with_properties) for _ in range(3)], [1, 2, 3])
        self.wait_for(lambda: self.depth(self.dlq), "the dead letter")
        _, properties, body = self.channel.basic_get(self.dlq, auto_ack=True)
        self.assertEqual((body, properties.message_id), (b"order", "order-7"))
        self.assertEqual(properties.headers["x-failure-class"], "exhausted")
        self.assertEqual({name: properties.headers[name] for name in headers}, headers)
        self.assertEqual(self.warnings, [])

    def test_null_is_fine_for_a_message_that_has_no_properties(self):
        for _ in range(2):
            self.channel.basic_publish("", self.queue, b"tick")
            self.assertEqual(self.fail_next(self.without_properties), 1)
            self.assertEqual([self.fail_next(self.with_properties) for _ in range(2)], [2, 3])
        self.assertEqual(self.warnings, [])

    def test_null_for_a_retried_message_is_reported(self):
        self.publish(b"order")
        construct = self.without_properties
        self.wait_for(lambda: self.fail_next(construct) and self.warnings, "a warning")
        self.assertIn(b"rmqr_message_from_wire", self.warnings[0])

    def test_wrong_bytes_are_refused(self):
        whole = b"".join(pika.BasicProperties(headers={"a": 1}, message_id="m").encode())
        with_class_and_size = b"\0\x3c" + bytes(10) + whole
        cut_short = [whole[:length] for length in range(len(whole))]
        for encoded in (with_class_and_size, whole + b"\xce", b'{"a": 1}', *cut_short):
            self.error.status = 0
            self.assertFalse(self.from_wire(encoded, b"order", b"", b"key"), encoded)
            self.assertEqual(self.error.status, RMQR_E_INVALID)
        for encoded in (whole, b"\0\0"):
            message = self.from_wire(encoded, b"order", b"", b"key")
            self.assertTrue(message, self.error.text)
            library.rmqr_message_free(message)


unittest.main()
