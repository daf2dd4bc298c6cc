/* The checks of `rmqretry doctor` that need the management API, and what they share. */
#ifndef CLI_EXAM_H
#define CLI_EXAM_H

#include "cli/api/policies.h"
#include "cli/api/vhost.h"
#include "cli/doctor/findings.h"

typedef enum { ROLE_MAIN, ROLE_DLQ, ROLE_RETRY, ROLE_SUSPECT } cli_role;

/* One of the worker's queues. */
typedef struct {
    const char *name;
    cli_role role;
    bool exists;
    json_t *queue; /* as the API has it, or as a worker would create it */
    json_t
        *bindings; /* the exchanges that a worker binds it to; NULL if the flags do not name it */

    /*
     * Only one policy applies to a queue, so all its findings share one mend: the definition in
     * force with their changes. The same goes for the operator policy, at index 1.
     */
    json_t *wanted[2];
    json_t *mended[2]; /* the findings that need each */
} cli_subject;

typedef struct {
    const cli_args *args;
    json_t *findings;
    cli_vhost vhost;
    const char *vhost_name;
    cli_policies policies;
    cli_subject *subjects; /* the first two are indexed by their roles */
    size_t count;
} cli_exam;

#define CLI_RESEND_FIX                                                                             \
    "To make that 5 s, put [{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 5000}]}] in " \
    "each node's advanced.config, and restart the nodes in turn"

/* `fix` is NULL if a change of policy mends it. */
json_t *cli_report(cli_exam *exam, const cli_subject *subject, rmqr_severity severity,
                   const char *check, const char *fix, char *text_to_free);

static inline cli_setting cli_in_force(const cli_exam *exam, const cli_subject *subject,
                                       const char *key) {
    return cli_setting_of(&exam->policies, subject->queue, key);
}

static inline bool cli_is_quorum(const cli_subject *subject) {
    return cli_string_is(subject->queue, "type", "quorum");
}

/* Each adds findings. Those that return false have met a failure of the API. */
void cli_check_queue(cli_exam *exam, cli_subject *subject);
bool cli_check_route(cli_exam *exam, cli_subject *subject);
void cli_check_replicas(cli_exam *exam);
void cli_check_permissions(cli_exam *exam);
void cli_check_limits(cli_exam *exam);

/* ---- Mending by policy ---- */

/* A length limit that no queue reaches, for an operator policy that would else be empty. */
#define CLI_ENDLESS 1000000000000000LL

void cli_mend_without(cli_exam *exam, cli_subject *subject, json_t *finding, const char *key);

/* Takes over `value`. */
void cli_mend_with(cli_exam *exam, cli_subject *subject, json_t *finding, const char *key,
                   json_t *value);

/* Has the main queue dead-letter to the DLQ, as safely as its type allows. */
void cli_mend_with_dlq(cli_exam *exam, json_t *finding);

/* Gives the findings their commands, once all are known. */
void cli_add_policy_commands(const cli_exam *exam, const cli_subject *subject);

/* A pattern for just this name. For a retry queue it covers every delay. You free it. */
char *cli_pattern_for(const char *name, bool retry_queue);

#endif
