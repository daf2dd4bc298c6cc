/* What the engine writes on a copy: the counts and, if there was one, the failure. */
#ifndef RMQR_MESSAGE_RECORD_H
#define RMQR_MESSAGE_RECORD_H

#include "message/draft.h"
#include "message/signer.h"
#include "policy/policy.h"

/* On RabbitMQ 4 a quorum queue puts a higher priority than this first. */
#define RMQR_NORMAL_PRIORITY 4

typedef struct {
    const char *queue;
    int retry_count;
    const char *rule_counts; /* NULL or empty for none */
    int crash_count;
    rmqr_class failure_class;   /* RMQR_ALIVE unless the copy is for the DLQ */
    int64_t delay_ms;           /* 0 unless the copy is for a lane */
    bool lanes_have_priorities; /* so a high one moves to a header, or it would hold others up */
    int64_t expires_at_ms;      /* the producer's deadline; 0 for none */

    /* A copy that is not for the DLQ is signed, if the message's sender is known. */
    amqp_bytes_t sender;
    rmqr_signer *signer;
    const char *likely_login; /* or NULL */

    /* With no reason there is no failure to record, and the last one's headers are kept. */
    const char *reason;
    int code;
    const char *new_id; /* used if the message has none yet */
    int64_t failed_at_ms;
    const char *failed_by;
    int attempt;              /* the one that failed; 0 if the handler did not run */
    amqp_bytes_t tried_since; /* the story of attempts that failed with no copy */
    /* Of a first failure that left no copy; else NULL and 0. */
    const char *first_reason;
    int64_t first_failed_at_ms;
} rmqr_record;

/*
 * Drafts the copy of `content` for a connection with that `frame_max`. A dead letter always fits:
 * if the broker would refuse even the producer's headers alone, so that some must be left out,
 * record->failure_class becomes oversize. Any other copy may be RMQR_DRAFT_TOO_BIG.
 */
rmqr_draft_result rmqr_record_draft(rmqr_draft *draft, const rmqr_content *content,
                                    rmqr_record *record, size_t frame_max);

#endif
