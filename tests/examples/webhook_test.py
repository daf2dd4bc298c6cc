import collections
import threading
import time
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import NO_RETRIES_LEFT, ExampleTest, reserve_port

Request = collections.namedtuple("Request", "at body headers status")
BREAKER_FAILURES = 10


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        with self.server.lock:
            status, retry_after = self.server.answer(body)
            self.server.requests.append(Request(time.monotonic(), body, self.headers, status))
        self.send_response(status)
        if retry_after:
            self.send_header("Retry-After", retry_after)
        self.end_headers()

    def log_message(self, *_):
        pass


class Webhook(ExampleTest):
    def serve(self, answer):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
        server.answer, server.requests, server.lock = answer, [], threading.Lock()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        self.requests = server.requests
        return self.send_to(server.server_port)

    def send_to(self, port):
        env = {"WEBHOOK_URL": f"http://127.0.0.1:{port}/hook", "no_proxy": "*"}
        return self.start_consumer("webhook", env=env)

    def seen(self, body):
        return [request for request in self.requests if request.body == body]

    def wait_for_delivery(self, bodies):
        self.wait_for(
            lambda: {each.body for each in self.requests if each.status == 200} == set(bodies),
            "every message to be accepted",
        )

    def test_posts_the_exact_body_with_its_id_as_one_header(self):
        sender = self.serve(lambda body: (200, None))
        self.publish(b"a\0\xff", message_id="id\r\nX-Extra: 1")
        self.publish(b"")
        self.wait_for_delivery([b"a\0\xff", b""])
        self.stop(sender)
        (request,) = self.seen(b"a\0\xff")
        self.assertEqual(request.headers["Idempotency-Key"], "id%0D%0AX-Extra%3A%201")
        self.assert_left_in_queue(0)

    def test_4xx_is_poison_and_other_failures_are_not(self):
        self.serve(lambda body: (int(body), None))
        poison, transient = (400, 404, 422), (302, 429, 500, 503)
        for status in poison + transient:
            body = str(status).encode()
            self.publish(body, NO_RETRIES_LEFT)
            self.assert_dead(body, "poison" if status in poison else "exhausted", f"HTTP {status}")
            self.assertEqual(len(self.seen(body)), 1)

    def test_5xx_is_retried_and_429_waits_as_it_is_told(self):
        first_answers = {b"broken": (503, None), b"busy": (429, "3")}
        self.serve(lambda body: first_answers.pop(body, (200, None)))
        self.publish(b"broken")
        self.publish(b"busy")
        self.wait_for_delivery([b"broken", b"busy"])
        for body, least_s in ((b"broken", 1), (b"busy", 3)):
            first, second = self.seen(body)
            self.assertGreaterEqual(second.at - first.at, least_s)

    def test_429_waits_as_it_is_told_even_when_there_are_enough_to_open_the_breaker(self):
        bodies = [b"%d" % number for number in range(2 * BREAKER_FAILURES)]
        refusals = [(429, "4")] * (BREAKER_FAILURES + 1)
        self.serve(lambda body: refusals.pop() if refusals else (200, None))
        for body in bodies:
            self.publish(body)
        self.wait_for_delivery(bodies)
        for body in bodies:
            for earlier, later in zip(self.seen(body), self.seen(body)[1:]):
                self.assertGreaterEqual(later.at - earlier.at, 4)

    def test_an_outage_opens_the_breaker_and_kills_nothing(self):
        recovered = threading.Event()
        sender = self.serve(lambda body: (200 if recovered.is_set() else 503, None))
        early = [b"early %d" % number for number in range(BREAKER_FAILURES)]
        for body in early:
            self.publish(body)
        self.wait_for_log(sender, "breaker_opened")
        self.publish(b"late", NO_RETRIES_LEFT)
        failures = len(self.requests)
        self.wait_for(lambda: len(self.requests) > failures, "a probe")
        recovered.set()
        self.wait_for_delivery([*early, b"late"])
        self.wait_for_log(sender, "breaker_closed")
        self.assertEqual(self.depth(self.dlq), 0)

    def test_a_refused_connection_is_transient(self):
        with reserve_port() as closed:
            self.send_to(closed.getsockname()[1])
            self.publish(b"order", NO_RETRIES_LEFT)
            self.assert_dead(b"order", "exhausted", "connect")


unittest.main()
