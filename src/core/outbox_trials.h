/*
 * The broker closes the channel over a message whose exchange is missing or forbidden, whose
 * user_id is another's, or that is too large. The confirms of the messages before it are lost then,
 * and those have to be sent twice. So the first message of each "kind" (exchange, user_id and class
 * of size) goes on trial: it waits until the wire is empty, and the next waits for its answer.
 */
#ifndef RMQR_CORE_OUTBOX_TRIALS_H
#define RMQR_CORE_OUTBOX_TRIALS_H

#include "message/content.h"

/* Further kinds get no trial, which costs only duplicates if one of them closes the channel. */
#define RMQR_MAX_KINDS 256

typedef struct {
    /* The longest wait, since a silent queue must not stop the others. 0 for no trials. */
    int64_t patience_ms;
    uint64_t tried[RMQR_MAX_KINDS];
    size_t count;
    bool running; /* the last message that was sent is on trial */
    int64_t sent_at_ms;
} rmqr_trials;

/* For a message that would join others on the wire. NULL stands for one that needs no trial. */
bool rmqr_trials_delay(const rmqr_trials *trials, const rmqr_content *content, int64_t now_ms);
void rmqr_trials_sent(rmqr_trials *trials, const rmqr_content *content, int64_t now_ms);
/* This message has closed the channel, so the next of its kind goes on trial again. */
void rmqr_trials_failed(rmqr_trials *trials, const rmqr_content *content);

#endif
