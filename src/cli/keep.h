/*
 * Memory that lasts until the command exits, so that nobody has to free it. It is only for the main
 * thread, and never for something that is made for each message.
 */
#ifndef CLI_KEEP_H
#define CLI_KEEP_H

#include "cli/output/output.h"

/* Each takes over its argument, and returns it or an equal. The first takes NULL. */
json_t *cli_keep(json_t *value);
const char *cli_keep_text(char *text);

#define cli_keep_format(...) cli_keep_text(cli_format(__VA_ARGS__))

#endif
