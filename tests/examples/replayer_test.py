import unittest
from datetime import datetime, timedelta, timezone

from support import ExampleTest, reserve_port


class Replayer(ExampleTest):
    def bury(self, body, failure_class="exhausted", replays=0, age=timedelta(hours=2), queue=None):
        failed_at = (datetime.now(timezone.utc) - age).strftime("%Y-%m-%dT%H:%M:%S.000Z")
        headers = {
            "x-original-queue": queue or self.queue,
            "x-failure-class": failure_class,
            "x-failed-at": failed_at,
            "x-replay-count": replays,
        }
        self.channel.queue_declare(self.dlq, durable=True)
        self.publish(body, headers, queue=self.dlq)

    def test_replays_only_what_deserves_another_go(self):
        self.bury(b"poison", "poison")
        self.bury(b"hopeless", replays=3)
        self.bury(b"due", replays=2)
        self.bury(b"recent", age=timedelta(0))
        self.bury(b"homeless", queue=f"{self.queue}-gone")
        replayer = self.start("replayer", self.queue, 3600)
        self.wait_for_log(replayer, "replayed 1, skipped 1, stuck 1")
        self.stop(replayer)
        self.assertRegex(replayer.log(), "stuck: .* does not exist")
        body, headers = self.take(self.queue)
        self.assertEqual((body, headers["x-replay-count"]), (b"due", 3))
        left = [self.take(self.dlq)[0] for _ in range(4)]
        self.assertEqual(left, [b"poison", b"hopeless", b"recent", b"homeless"])

    def test_runs_again_at_each_interval(self):
        self.bury(b"first")
        replayer = self.start("replayer", self.queue, 1)
        self.wait_for_log(replayer, "replayed 1,")
        self.bury(b"second")
        self.assertEqual([self.take(self.queue)[0] for _ in range(2)], [b"first", b"second"])
        self.stop(replayer)

    def test_outlives_an_unreachable_broker(self):
        with reserve_port() as closed:
            url = f"amqp://127.0.0.1:{closed.getsockname()[1]}"
            replayer = self.start("replayer", self.queue, 1, env={"RMQRETRY_URL": url})
            self.wait_for_log(replayer, "trying again", times=2)
            self.stop(replayer)

    def test_refuses_a_missing_dlq_and_a_bad_interval(self):
        self.assert_fails(self.start("replayer", self.queue, 1), self.dlq)
        for interval in ("0", "5m", ""):
            self.assert_fails(self.start("replayer", self.queue, interval), "usage", status=2)


unittest.main()
