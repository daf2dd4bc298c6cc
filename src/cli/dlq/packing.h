/* Bodies whose content_encoding is gzip or deflate. */
#ifndef CLI_DLQ_PACKING_H
#define CLI_DLQ_PACKING_H

#include "rmqretry.h"

/* A few kilobytes can unpack to gigabytes. */
#define DLQ_MAX_UNPACKED_MIB 64
#define DLQ_MAX_UNPACKED ((size_t)DLQ_MAX_UNPACKED_MIB << 20)

/* Producers write deflate both with zlib's wrapper and without. */
typedef enum { DLQ_PLAIN, DLQ_GZIP, DLQ_ZLIB, DLQ_RAW_DEFLATE } dlq_packing;

dlq_packing dlq_packing_of(const rmqr_letter *letter);

/* A body for reading. */
typedef struct {
    amqp_bytes_t text;   /* as it is stored, unless it could be unpacked */
    void *unpacked;      /* NULL, or the bytes of `text`, which you free */
    const char *problem; /* why it could not be unpacked, or NULL */
} dlq_plain_body;

dlq_plain_body dlq_plain_body_of(const rmqr_letter *letter);

/* At most DLQ_MAX_UNPACKED bytes. You free the result's. Not for DLQ_PLAIN. */
amqp_bytes_t dlq_pack(dlq_packing packing, amqp_bytes_t body);

#endif
