/* What `rmqretry doctor` has found: JSON objects, in an array. */
#ifndef CLI_FINDINGS_H
#define CLI_FINDINGS_H

#include "cli/api/json.h"

/* Returns its object, which it shares with the same finding on other queues. */
json_t *cli_add_finding(json_t *findings, rmqr_finding finding);

/* Adds a command line. The pattern has an @ for each of the words, which are quoted for a shell. */
void cli_add_command(json_t *finding, const char *pattern, const char *const words[]);
#define CLI_WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Adds a command that creates what the definitions hold. */
void cli_add_import(json_t *finding, const json_t *definitions);

/* Returns how many of the findings can lose messages. */
size_t cli_print_findings(const json_t *findings, bool as_json);

#endif
