import random
import time
import unittest

from support import EXAMPLES, ExampleTest, Running, compile_program

ACCOUNTS = 200
EVENTS_EACH = 10
KILLS = 4
RATE = 200


class Accounts(ExampleTest):
    def setUp(self):
        super().setUp()
        self.channel.queue_delete(self.queue)
        self.books = self.folder / "books"
        self.books.mkdir()

    def start_instance(self):
        instance = self.start("accounts", self.queue, self.books)
        self.wait_for_log(instance, "consuming from queue")
        return instance

    def send_events(self, accounts):
        """Returns what each account's file must hold in the end."""
        dice = random.Random(1)
        names = [f"a-{i}" for i in range(accounts)]
        # Each account's events come close together, as those of one session would.
        turns = sorted((i + dice.uniform(0, 10), name) for i, name in enumerate(names)
                       for _ in range(EVENTS_EACH))
        expected = dict.fromkeys(names, (0, 0))
        for _, name in turns:
            number, cents = expected[name]
            kind = "interest" if number % 2 else "deposit"
            amount = dice.randint(1, 9) if number % 2 else dice.randint(1000, 90000)
            expected[name] = (number + 1, cents + (cents // 100 * amount if number % 2 else amount))
            self.publish(f"{number + 1} {kind} {amount}", {"account": name})
        return expected

    def read_books(self):
        files = [path for path in self.books.iterdir() if not path.suffix]
        return {path.name: tuple(map(int, path.read_text().split())) for path in files}

    def applied(self):
        return sum(number for number, _ in self.read_books().values())

    def final_books(self, expected):
        self.wait_for(lambda: self.applied() == len(expected) * EVENTS_EACH, "every last event")
        return self.read_books()

    def test_every_account_is_right_although_both_instances_are_killed_in_turn(self):
        # The first run creates the queue. It is filled at rest, so that each kill meets a backlog.
        self.stop(self.start_instance())
        self.started.clear()
        expected = self.send_events(ACCOUNTS)
        began = time.monotonic()
        active, standby = self.start_instance(), self.start_instance()
        for _ in range(KILLS):
            goal = self.applied() + 200
            self.wait_for(lambda: self.applied() >= min(goal, ACCOUNTS * EVENTS_EACH), "progress")
            active.kill()
            active, standby = standby, self.start_instance()
        self.assertEqual(self.final_books(expected), expected)
        seconds = time.monotonic() - began
        self.stop(standby)
        self.stop(active)
        self.assertEqual(self.depth(self.dlq), 0)

        failures = [each.log().count("the bank did not answer") for each in self.started]
        self.assertGreater(min(failures[:2]), 0)
        calls = ACCOUNTS * EVENTS_EACH + sum(failures)
        self.assertGreater(sum(failures), calls / 20)
        self.assertLess(calls / seconds, RATE * 1.05)
        print(f"\nFigures: {ACCOUNTS} accounts right after {KILLS} kills and {sum(failures)} "
              f"failures in {calls} calls, at {calls / seconds:.0f} a second")

    def test_without_the_order_some_accounts_are_wrong(self):
        source = (EXAMPLES / "accounts.c").read_text()
        line = 'rmqr_options_set_order_by(options, "header:account");'
        self.assertIn(line, source)
        command = [compile_program(source.replace(line, "")), self.queue, self.books]
        control = Running(command, self.folder, {"ACCOUNTS_THREADS": "1"}, None)
        self.addCleanup(control.kill)
        self.started.append(control)
        self.wait_for_log(control, "consuming from queue")
        expected = self.send_events(40)
        self.assertNotEqual(self.final_books(expected), expected)

    def test_a_bad_event_is_dead_lettered_and_its_account_goes_on(self):
        self.start_instance()
        self.publish(b"1 deposit 500", {"account": "../a"})
        self.assert_dead(b"1 deposit 500", "poison", "no event of an account")
        self.publish(b"1 steal 500", {"account": "a"})
        self.publish(b"2 deposit 500", {"account": "a"})
        self.assert_dead(b"1 steal 500", "poison", "neither a deposit nor interest")
        self.wait_for(lambda: self.read_books() == {"a": (2, 500)}, "the deposit")


unittest.main()
