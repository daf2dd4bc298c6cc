/* Reads an export one record at a time, as editors and jq save it. */
#ifndef CLI_EXPORT_READER_H
#define CLI_EXPORT_READER_H

#include "cli/export/format.h"

#include <stdio.h>

/* The largest body that any broker takes by default, 128 MiB, is 171 MiB in base64. */
enum { DLQ_MAX_RECORD_MIB = 180, DLQ_MAX_RECORD_VALUES = 500000 };

/* Returns false, with `error` filled in, to stop. The record is valid during the call. */
typedef bool (*dlq_record_callback)(const dlq_record *record, void *context, rmqr_error *error);

/* `input` must be able to seek. False at the first error, whose text starts with its line. */
bool dlq_read_records(FILE *input, size_t max_mib, dlq_record_callback callback, void *context,
                      rmqr_error *error);

#endif
