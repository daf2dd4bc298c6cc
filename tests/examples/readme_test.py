import re
import unittest

from support import EXAMPLES, ROOT, compile_program


class Readme(unittest.TestCase):
    def setUp(self):
        blocks = re.findall(r"^```c\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
        self.programs = [block for block in blocks if re.search(r"\bmain\s*\(", block)]

    def test_the_first_program_is_the_smallest_example(self):
        self.assertEqual(self.programs[0], (EXAMPLES / "worker.c").read_text())

    def test_the_first_program_fits_a_screen(self):
        self.assertLessEqual(self.programs[0].count("\n"), 42)

    def test_every_program_compiles(self):
        self.assertTrue(self.programs)
        for program in self.programs:
            compile_program(program)


unittest.main()
