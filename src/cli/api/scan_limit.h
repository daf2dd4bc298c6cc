/* What the management API knows of a DLQ, and AMQP does not show. */
#ifndef CLI_SCAN_LIMIT_H
#define CLI_SCAN_LIMIT_H

#include "cli/api/api.h"

/*
 * Tells the scan the delivery limit of the DLQ that the first operand names. The command must have
 * the flag --force. Prints why the DLQ must not be read, and returns an exit code.
 */
int cli_api_inform_scan(const cli_args *args, rmqr_scan *scan);

#endif
