/* Ctrl-C, for the commands that must settle what is in flight before they end. */
#ifndef CLI_DLQ_INTERRUPT_H
#define CLI_DLQ_INTERRUPT_H

#include "rmqretry.h"

/* While caught, the first SIGINT, SIGTERM or SIGHUP stops `scan`, if any. A second one kills. */
void dlq_catch_signals(rmqr_scan *scan);
void dlq_release_signals(void);
bool dlq_interrupted(void);

#endif
