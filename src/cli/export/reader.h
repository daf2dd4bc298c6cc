/* Reads an export one record at a time, as editors and jq save it. */
#ifndef CLI_DLQ_READER_H
#define CLI_DLQ_READER_H

#include "cli/export/format.h"

#include <stdio.h>

/* For one record. The largest message that a broker takes by default is well within both. */
enum { DLQ_MAX_RECORD_BYTES = 1 << 30, DLQ_MAX_RECORD_VALUES = 500000 };

/* Returns false, with `error` filled in, to stop. The record is valid during the call. */
typedef bool (*dlq_record_callback)(const dlq_record *record, void *context, rmqr_error *error);

/* False at the first error, whose text starts with its line. The text may quote the input. */
bool dlq_read_records(FILE *input, dlq_record_callback callback, void *context, rmqr_error *error);

#endif
