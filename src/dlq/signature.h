/* Who is running this process, and when: for a scan's lock, and for what a replay sends. */
#ifndef RMQR_DLQ_SIGNATURE_H
#define RMQR_DLQ_SIGNATURE_H

typedef struct {
    char who[128]; /* the system's user and the host, as in "alice@ops1" */
    char when[32]; /* RFC 3339, in UTC */
} rmqr_signature;

void rmqr_sign(rmqr_signature *signature);

#endif
