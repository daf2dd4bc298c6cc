/* Running `rmqretry doctor` at a desk with its own vhost, and doing what it says. */
#ifndef HARNESS_DOCTOR_H
#define HARNESS_DOCTOR_H

#include "harness/desk.h"

/* `expected` has all but the unchecked, in the printed order: "loss:expires advice:missing ". */
void doctor_expect(test_desk *desk, const char *queue, const char *expected);
void doctor_expect_with(test_desk *desk, const char *const args[], const char *expected);
void doctor_check_findings(const char *output, const char *expected);

/* Pastes each distinct command of the last run, which had --json, into a shell. */
void doctor_run_commands(test_desk *desk);

/* The same, and then waits until doctor exits with 0. */
void doctor_mend(test_desk *desk, const char *queue);

#endif
