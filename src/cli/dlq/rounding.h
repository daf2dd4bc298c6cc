/* jq 1.6 and JavaScript round every integer above 2^53, and those are mostly ids. */
#ifndef CLI_DLQ_ROUNDING_H
#define CLI_DLQ_ROUNDING_H

#include "rmqretry.h"

/*
 * An integer of the JSON `before` that `after` has only in rounded form, or NULL. You free it. A
 * change that gives another double is taken to be meant.
 */
char *dlq_find_rounded(amqp_bytes_t before, amqp_bytes_t after);

#endif
