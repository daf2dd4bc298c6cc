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

/* Returns why it cannot, or NULL. Either way you free `out->bytes`. Not for DLQ_PLAIN. */
const char *dlq_unpack(dlq_packing packing, amqp_bytes_t body, amqp_bytes_t *out);

/* At most DLQ_MAX_UNPACKED bytes. You free the result's. Not for DLQ_PLAIN. */
amqp_bytes_t dlq_pack(dlq_packing packing, amqp_bytes_t body);

#endif
