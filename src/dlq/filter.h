/* Which letters a scan is about. */
#ifndef RMQR_DLQ_FILTER_H
#define RMQR_DLQ_FILTER_H

#include "rmqretry.h"

typedef enum {
    RMQR_BY_ID,
    RMQR_BY_CLASS,
    RMQR_BY_QUEUE,
    RMQR_BY_REASON,
    RMQR_BY_BODY,
    RMQR_BY_HEADER,
    RMQR_BY_OLDER,
    RMQR_BY_NEWER,
    RMQR_BY_SINCE,
    RMQR_BY_UNTIL,
    RMQR_BY_MESSAGE_ID,
    RMQR_BY_CORRELATION_ID
} rmqr_filter_kind;

/* A list, in which alternatives are neighbours. NULL matches every letter. */
typedef struct rmqr_filter rmqr_filter;

/* Copies `name` (a header's, else "") and `value`. False if out of memory. */
bool rmqr_filter_add(rmqr_filter **list, rmqr_filter_kind kind, const char *name,
                     amqp_bytes_t value, int64_t time_ms);
void rmqr_filter_free(rmqr_filter *list);

bool rmqr_filter_has(const rmqr_filter *list, rmqr_filter_kind kind);
bool rmqr_filter_matches(const rmqr_filter *list, const rmqr_letter *letter, int64_t now_unix_ms);

#endif
