import os
import subprocess
import unittest

from support import EXAMPLES, build, compile_program


def run(program):
    env = {name: value for name, value in os.environ.items() if not name.startswith("RMQRETRY_")}
    return subprocess.run([program], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          text=True, timeout=60)


class HandlerTest(unittest.TestCase):
    def test_it_passes_with_no_url(self):
        result = run(build("handler_test"))
        self.assertEqual(result.returncode, 0, result.stdout)
        self.assertIn("[  PASSED  ] 6 test(s)", result.stdout)

    def test_it_notices_a_broken_classifier(self):
        source = (EXAMPLES / "handler_test.c").read_text()
        result = run(compile_program(source.replace(" || code == DECLINED", "")))
        self.assertEqual(result.returncode, 1, result.stdout)
        self.assertIn("[  FAILED  ] a_declined_order_is_not_tried_again", result.stdout)

    def test_it_notices_a_duplicate_that_emits_nothing(self):
        source = (EXAMPLES / "handler_test.c").read_text()
        skipping = "if (status == ALREADY_PAID) return 0;\nrmqr_emit("
        result = run(compile_program(source.replace("rmqr_emit(", skipping)))
        self.assertEqual(result.returncode, 1, result.stdout)
        self.assertIn("[  FAILED  ] a_death_after_the_charge", result.stdout)


unittest.main()
