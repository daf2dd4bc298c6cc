/* The checks of `rmqretry doctor` that need the management API, and what they share. */
#ifndef CLI_EXAM_H
#define CLI_EXAM_H

#include "cli/api/dead_letters.h"
#include "cli/doctor/findings.h"

/* The last is a queue other than the DLQ, to which the broker dead-letters from the main queue. */
typedef enum { ROLE_MAIN, ROLE_DLQ, ROLE_RETRY, ROLE_SUSPECT, ROLE_OTHER_DLQ } cli_role;

/* One of the worker's queues. */
typedef struct {
    const char *name;
    cli_role role;
    bool exists;
    json_t *queue;    /* as the API has it, or as a worker would create it */
    json_t *bindings; /* the exchanges that a worker binds it to; NULL if no flag names it */

    /*
     * Only one policy of each kind applies to a queue, so all its findings share one mend: the
     * policy in force with their changes. Both are NULL while that kind needs no change.
     */
    json_t *wanted[CLI_POLICY_KINDS];
    json_t *mended[CLI_POLICY_KINDS]; /* the findings that need it */
} cli_subject;

typedef struct {
    const cli_args *args;
    json_t *findings;
    cli_vhost vhost;
    const char *vhost_name;
    cli_subject *subjects; /* the first two are indexed by their roles */
    size_t count;
    cli_fates fates; /* of what the main queue dead-letters */
} cli_exam;

#define CLI_RESEND_FIX                                                                             \
    "To make that 5 s, add {dead_letter_worker_publisher_confirm_timeout, 5000} under 'rabbit' "   \
    "in each node's advanced.config. It takes effect at the node's next restart"

json_t *cli_report(cli_exam *exam, const cli_subject *subject, rmqr_severity severity,
                   const char *check, const char *fix, char *text_to_free);

static inline cli_setting cli_in_force(const cli_exam *exam, const cli_subject *subject,
                                       const char *key) {
    return cli_setting_of(&exam->vhost.policies, subject->queue, key);
}

static inline bool cli_is_quorum(const cli_subject *subject) {
    return cli_string_is(subject->queue, "type", "quorum");
}

/* Each adds findings. */
void cli_check_settings(cli_exam *exam, cli_subject *subject);
void cli_check_dead_letters(cli_exam *exam);
void cli_check_way_back(cli_exam *exam, const cli_subject *retry_queue);
void cli_check_replicas(cli_exam *exam);
void cli_check_permissions(cli_exam *exam);
void cli_check_limits(cli_exam *exam);

/* ---- Mending ---- */

/* Adds the command that declares the queues for these flags. */
void cli_add_declare_command(const cli_exam *exam, json_t *finding);

/*
 * Mends a finding by policy. `changes` has the keys to set, and null for those to take away; it is
 * released. The finding's fix is left as it is.
 */
void cli_mend(cli_exam *exam, cli_subject *subject, json_t *finding, json_t *changes);

/* The queue's terms after its mends so far and those changes. Release the two policies. */
cli_terms cli_terms_if_mended(const cli_exam *exam, const cli_subject *subject, json_t *changes,
                              json_t *policies[CLI_POLICY_KINDS]);

/* The changes by which the main queue dead-letters to the DLQ, as safely as it can. */
json_t *cli_changes_for_dlq(const cli_exam *exam);

/* Gives the findings their commands, once all are known. */
void cli_add_policy_commands(const cli_exam *exam, const cli_subject *subject);

/* The same for a main queue whose policies are unknown. */
void cli_add_blind_policy(const cli_exam *exam, json_t *finding);

/* A pattern for just this name. For a retry queue it covers every delay. You free it. */
char *cli_pattern_for(const char *name, bool retry_queue);

#endif
