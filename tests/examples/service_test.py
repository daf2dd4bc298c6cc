import http.server
import json
import re
import threading
import unittest

from support import EXAMPLES, ExampleTest

QUEUES = [f"shop.{name}" for name in ("orders", "payments", "shipping", "emails", "audit")]
STEPS = ["order.accepted", "order.paid", "order.placed", "order.shipped"]
# One retry, soon; and the same for rate limits, but three of them.
TUNED = {
    f"{queue[5:].upper()}_{option}": value
    for queue in QUEUES
    for option, value in (("DELAY_LIST", "200ms"), ("RULES", "429=200ms,200ms,200ms"))
}


class Api(http.server.BaseHTTPRequestHandler):
    """An order lists the answers that its charges get, before they succeed."""

    def do_POST(self):
        order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((self.path, order["id"]))
        answers = order["answers"] if self.path == "/charges" else []
        turn = self.server.calls.count((self.path, order["id"])) - 1
        status = answers[turn] if turn < len(answers) else 204
        if status == "hang":
            self.server.released.wait()
            return
        self.send_response(503 if self.path in self.server.down else status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


class Service(ExampleTest):
    def setUp(self):
        super().setUp()
        self.api = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Api)
        self.api.calls, self.api.down, self.api.released = [], set(), threading.Event()
        threading.Thread(target=self.api.serve_forever, daemon=True).start()
        self.addCleanup(self.api.server_close)
        self.addCleanup(self.api.released.set)
        self.audit = self.folder / "audit.jsonl"
        for queue in QUEUES:
            self.channel.queue_delete(queue)
            self.channel.queue_delete(f"{queue}.dlq")

    def launch(self, **env):
        url = f"http://127.0.0.1:{self.api.server_port}"
        return self.start("service", url, self.audit, env={"no_proxy": "*"} | env)

    def start_service(self, **env):
        self.service = self.launch(**env)
        self.wait_for_log(self.service, '"consuming"', times=len(QUEUES))

    def place(self, order_id, *answers, cents=100):
        body = json.dumps({"id": order_id, "cents": cents, "answers": answers}).encode()
        self.channel.basic_publish("shop", "order.placed", body, mandatory=True)
        return body

    def steps(self, order_id):
        text = self.audit.read_text() if self.audit.exists() else ""
        lines = [json.loads(line) for line in text.split("\n")[:-1]]
        return sorted(line["step"] for line in lines if line["order"]["id"] == order_id)

    def wait_for_email(self, order_id):
        self.wait_for(lambda: ("/emails", order_id) in self.api.calls, f"{order_id}'s email")
        self.wait_for(lambda: self.steps(order_id) == STEPS, f"{order_id}'s audit")

    def test_with_its_own_options_each_order_takes_each_step_once(self):
        self.start_service()
        self.place("limited", 429)
        for number in range(20):
            self.place(str(number))
        for order_id in ["limited", *map(str, range(20))]:
            self.wait_for_email(order_id)
        self.stop(self.service)
        self.assertEqual(len(self.api.calls), 3 * 21 + 1)
        self.assertEqual([self.depth(queue) for queue in QUEUES], [0] * len(QUEUES))
        events = [json.loads(line) for line in self.service.log().splitlines()]
        self.assertIn("retry 1 of 20", events[-1]["text"])

    def test_rate_limits_leave_the_retry_that_a_timeout_needs(self):
        self.start_service(**TUNED, PAYMENTS_HANDLER_TIMEOUT="6s")
        self.place("A", 429, 429, 429, "hang")
        self.wait_for_email("A")
        self.assertRegex(self.service.log(), "retry 1 of 1 .*timed out")

    def test_a_bad_order_goes_no_further(self):
        self.start_service(**TUNED)
        self.dlq = "shop.orders.dlq"
        self.assert_dead(self.place("free", cents=0), "poison", "cents above 0")
        self.dlq = "shop.payments.dlq"
        self.assert_dead(self.place("declined", 422), "poison", "HTTP 422")
        self.place("good")
        self.wait_for_email("good")
        self.assertEqual(self.steps("free"), ["order.placed"])
        self.assertEqual(self.steps("declined"), ["order.accepted", "order.placed"])

    def test_an_outage_stops_one_queue_and_an_audit_that_fails_is_retried(self):
        self.audit = self.folder / "later" / "audit.jsonl"
        self.start_service()
        self.api.down.add("/shipments")
        for number in range(20):
            self.place(str(number))
        self.wait_for_log(self.service, '"breaker_opened"', times=2)
        self.wait_for(lambda: ("/charges", "19") in self.api.calls, "the last charge")
        self.api.down.clear()
        self.audit.parent.mkdir()
        for number in range(20):
            self.wait_for_email(str(number))

    def test_a_bad_variable_is_named(self):
        self.assert_fails(self.launch(PAYMENTS_THREADS="many"), "PAYMENTS_THREADS")

    def test_under_75_lines_are_not_business_logic(self):
        source = (EXAMPLES / "service.c").read_text()
        rest = re.sub(r"/\* ---- The business logic.*/\* ---- Every", "/*", source, flags=re.S)
        code = re.sub(r"/\*.*?\*/", "", rest, flags=re.S)
        self.assertLess(sum(bool(line.strip()) for line in code.splitlines()), 75)


unittest.main()
