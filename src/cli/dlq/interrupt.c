#include "cli/dlq/interrupt.h"

#include <signal.h>
#include <stdatomic.h>

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};
static _Atomic(rmqr_scan *) running;
static atomic_bool interrupted;

static void on_signal(int number) {
    (void)number;
    interrupted = true;
    rmqr_scan_stop(running);
}

static void set_signals(void (*handler)(int)) {
    for (size_t i = 0; i < sizeof stop_signals / sizeof *stop_signals; i++) {
        struct sigaction action = {0};
        sigaction(stop_signals[i], NULL, &action);
        if (action.sa_handler == SIG_IGN) /* as under nohup */
            continue;
        action.sa_handler = handler;
        action.sa_flags = (int)(SA_RESTART | SA_RESETHAND);
        sigaction(stop_signals[i], &action, NULL);
    }
}

void dlq_catch_signals(rmqr_scan *scan) {
    running = scan;
    set_signals(on_signal);
}

void dlq_release_signals(void) { set_signals(SIG_DFL); }

bool dlq_interrupted(void) { return interrupted; }
