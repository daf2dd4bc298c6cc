/* The parts of `rmqretry status`. */
#ifndef CLI_STATUS_H
#define CLI_STATUS_H

#include "cli/api/family.h"

/* Each prints in the format that the flags ask for, but Prometheus text only with the API. */
void cli_print_family(const cli_args *args, const cli_family *family);
void cli_print_overview(const cli_args *args, cli_family *families, size_t count);

#endif
