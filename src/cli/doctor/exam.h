/* The checks of `rmqretry doctor` that need the management API, and what they share. */
#ifndef CLI_EXAM_H
#define CLI_EXAM_H

#include "cli/api/dead_letters.h"
#include "cli/api/family.h"
#include "cli/doctor/findings.h"
#include "cli/queues/definitions.h"

/* One of the worker's queues, or one more DLQ to which the broker dead-letters from the main one.
 */
typedef struct {
    const char *name;
    cli_role role;
    bool exists;
    json_t *queue;        /* as the API has it, or as a worker would create it */
    cli_definitions plan; /* what a worker declares for it; zeroed if no flag names it */

    /*
     * Only one policy of each kind applies to a queue, so all its findings share one mend: the
     * policy in force with their changes.
     */
    json_t *mended;                    /* the queue under those policies */
    json_t *needing[CLI_POLICY_KINDS]; /* the findings that need each */
} cli_subject;

typedef struct {
    const cli_args *args;
    const char *vhost_name;
    json_t *findings;
    cli_vhost vhost;
    cli_subject *subjects; /* the first two are indexed by their roles */
    size_t count;
    cli_fates fates; /* of what the main queue dead-letters */
} cli_exam;

#define CLI_RESEND_FIX                                                                             \
    "To make that 5 s, add {dead_letter_worker_publisher_confirm_timeout, 5000} under 'rabbit' "   \
    "in each node's advanced.config. It takes effect at the node's next restart"
#define CLI_DLQ_FIX                                                                                \
    "Let it dead-letter to the DLQ, by a policy of its own which shuts out any other"

static inline json_t *cli_report(cli_exam *exam, const cli_subject *subject, rmqr_severity severity,
                                 const char *check, const char *text, const char *fix) {
    return cli_add_finding(exam->findings,
                           (rmqr_finding){check, subject->name, severity, text, fix});
}

static inline cli_setting cli_in_force(cli_exam *exam, const cli_subject *subject,
                                       const char *key) {
    return cli_setting_of(&exam->vhost.api, subject->queue, key);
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

/* ---- Mending. `changes` has a policy's keys to set, and null for those to take away. ---- */

/* Adds the command that declares the queues for these flags. */
void cli_add_declare_command(const cli_exam *exam, json_t *finding);

/* The queue after its mends so far and those changes. */
json_t *cli_if_mended(cli_exam *exam, const cli_subject *subject, json_t *changes);

/* Mends a finding by policy. Its commands come from cli_add_policy_commands, once all are known. */
void cli_mend(cli_exam *exam, cli_subject *subject, json_t *finding, json_t *changes);
void cli_add_policy_commands(cli_exam *exam, const cli_subject *subject);

/* The changes by which the main queue dead-letters to the DLQ, as safely as it can. */
json_t *cli_changes_for_dlq(cli_exam *exam);

/* Reports a loss in a main queue whose policies are unknown, with a mend that can do no harm. */
void cli_mend_blindly(cli_exam *exam, rmqr_finding finding);

/* A pattern for just this name. For a retry queue it covers every delay. */
const char *cli_pattern_for(const char *name, bool retry_queue);

#endif
