/*
 * usage: operator LEDGER URL...
 *
 * Waits, and then becomes one `rmqretry replay` of the dead letters whose cause has been mended.
 * The others in the DLQ must stay as they are.
 */
#include "chaos/ledger.h"

#include "support/broker.h"
#include "support/wait.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc < 3)
        fail_test("usage: operator LEDGER URL...");
    chaos_ledger *ledger = ledger_join(argv[1]);
    sleep_ms(ledger->pace.replay_every_ms);

    /* Each node in turn, so that the replay is often not on the DLQ's leader. */
    setenv("RMQRETRY_URL", argv[2 + ledger->replays_begun % (argc - 2)], 1);
    const test_name dlq = format_name("%s.dlq", ledger->queue.text);
    const test_name filter = format_name("x-failure-code=%d", WORK_NEEDS_MENDING);
    const char *command = must_getenv("RMQRETRY_CLI");
    dup2(STDERR_FILENO, STDOUT_FILENO);
    ledger->replays_begun++;
    /* The rate makes a replay last, so that faults strike in the middle of one. */
    execl(command, command, "replay", dlq.text, "--header", filter.text, "--rate", "100", NULL);
    fail_test("cannot run %s: %s", command, strerror(errno));
}
