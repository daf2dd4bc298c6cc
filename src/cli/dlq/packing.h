/* Bodies whose content_encoding is gzip or deflate. */
#ifndef CLI_DLQ_PACKING_H
#define CLI_DLQ_PACKING_H

#include "rmqretry.h"

/* A few kilobytes can unpack to gigabytes. */
#define DLQ_MAX_UNPACKED_MIB 64
#define DLQ_MAX_UNPACKED ((size_t)DLQ_MAX_UNPACKED_MIB << 20)

/* A body for reading. */
typedef struct {
    amqp_bytes_t text;   /* as it is stored, unless it could be unpacked */
    void *unpacked;      /* NULL, or the bytes of `text`, which you free */
    const char *problem; /* why it could not be unpacked, or NULL */
} dlq_plain_body;

dlq_plain_body dlq_plain_body_of(const rmqr_letter *letter);

/* If the letter's body is packed, frees `body` and replaces it by one that is packed likewise. */
void dlq_pack_like(const rmqr_letter *letter, amqp_bytes_t *body);

#endif
