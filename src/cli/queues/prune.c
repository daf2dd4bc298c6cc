/* rmqretry prune */
#include "cli/api/claims.h"
#include "cli/api/vhost.h"
#include "cli/flags/policy.h"
#include "cli/output/table.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    const char *queue;
    cli_vhost vhost;
    json_t *claimed;    /* TTLs, as keys */
    json_t *planned;    /* the names that the retry flags give, as keys */
    json_t *candidates; /* queues */
    size_t asked;       /* about this many of them so far */
    const char *deleting;
    size_t deleted;
} pruning;

/* NULL if it can go. */
static const char *reason_to_keep(const pruning *state, const json_t *queue) {
    if (!cli_is_library_retry_queue(queue))
        return "it is not named for its delay, so it may be the site's own";
    if (json_object_get(state->claimed, cli_keep_format("%lld", (long long)cli_ttl_ms_of(queue))))
        return "a running worker or engine can use it";
    if (json_object_get(state->planned, cli_string_at(queue, "name")))
        return "the flags name it";
    if (cli_figures_of(queue).held > 0)
        return "the broker holds retries in it that are due";
    return cli_count_at(queue, "messages") > 0 ? "retries wait in it" : NULL;
}

static void note_planned(const rmqr_queue *queue, void *planned) {
    json_object_set_new(planned, queue->name, json_null());
}

static void choose_candidates(pruning *state) {
    static const cli_column columns[] = {{.title = "RETRY QUEUE"}, {.title = "PLAN"}};
    cli_table *table = cli_table_new(columns, sizeof columns / sizeof *columns);
    const json_t *all = json_object_get(state->vhost.retry_queues, state->queue);
    for (size_t i = 0; i < json_array_size(all); i++) {
        json_t *queue = json_array_get(all, i);
        const char *reason = reason_to_keep(state, queue);
        cli_table_format(table, "%s", cli_string_at(queue, "name"));
        cli_table_format(table, "%s%s", reason ? "keep: " : "delete", reason ? reason : "");
        if (!reason)
            json_array_append(state->candidates, queue);
    }
    cli_table_finish(table);
    fflush(stdout);
}

static bool user_agrees(size_t count) {
    fprintf(stderr, "Delete %zu empty retry queue%s? [y/N] ", count, cli_plural(count));
    char answer[8] = "";
    return fgets(answer, sizeof answer, stdin) &&
           (strcasecmp(answer, "y\n") == 0 || strcasecmp(answer, "yes\n") == 0);
}

static void report_deleted(pruning *state) {
    if (!state->deleting)
        return;
    fputs("Deleted ", stdout);
    cli_print_safe(stdout, amqp_cstring_bytes(state->deleting));
    putchar('\n');
    fflush(stdout);
    state->deleted++;
    state->deleting = NULL;
}

/*
 * What was learned before the queues were marked counts for nothing here. The figures must be from
 * after the last user has gone. A consumer that makes no claim does not wait for the marks either,
 * so the claims are read again just before each delete.
 */
static bool may_delete(const char *name, void *context) {
    pruning *state = context;
    cli_api *api = &state->vhost.api;
    report_deleted(state);
    if (state->asked == 0) {
        cli_check_claims_are_visible(api);
        cli_read_claims(api, state->queue, state->claimed);
        cli_refresh_figures(api, state->candidates);
    }
    cli_read_claims(api, state->queue, state->claimed);
    if (api->exit_code)
        return false;
    const json_t *queue = json_array_get(state->candidates, state->asked++);
    const char *reason =
        cli_count_at(queue, "messages") < 0 ? "its depth is unknown" : reason_to_keep(state, queue);
    if (reason)
        cli_message("'%s' is kept after all: %s", name, reason);
    else
        state->deleting = name;
    return !reason;
}

static int delete_candidates(pruning *state, const cli_args *args, rmqr_options *options) {
    size_t count = json_array_size(state->candidates);
    const char **names = cli_must(calloc(count, sizeof *names));
    for (size_t i = 0; i < count; i++)
        names[i] = cli_string_at(json_array_get(state->candidates, i), "name");
    cli_message("waiting for fresh figures from the broker");
    rmqr_options_set_heartbeat_s(options, CLI_API_HEARTBEAT_S);
    rmqr_error error;
    if (rmqr_queues_prune(options, names, count, may_delete, state, &error))
        state->vhost.api.exit_code = cli_library_error(args, &error);
    else
        report_deleted(state);
    cli_message("deleted %zu of %zu retry queues", state->deleted,
                json_array_size(json_object_get(state->vhost.retry_queues, state->queue)));
    free(names);
    return state->vhost.api.exit_code;
}

static int prune(pruning *state, const cli_args *args, rmqr_options *options) {
    cli_api *api = &state->vhost.api;
    rmqr_error error;
    if (cli_names_retry_queues(args) &&
        rmqr_queues_describe(options, note_planned, state->planned, &error))
        return cli_library_error(args, &error);
    if (!cli_has(args, "yes") && !cli_has(args, "dry-run") && !isatty(STDIN_FILENO))
        return cli_usage_error(args, "there is no terminal to ask at: give --yes, or --dry-run");
    cli_vhost_open(&state->vhost, args);
    cli_check_claims_are_visible(api);
    cli_read_claims(api, state->queue, state->claimed);
    if (api->exit_code)
        return api->exit_code;
    choose_candidates(state);
    size_t count = json_array_size(state->candidates);
    if (count == 0)
        cli_message("there is nothing to delete");
    if (count == 0 || cli_has(args, "dry-run"))
        return CLI_OK;
    if (!cli_has(args, "yes") && !user_agrees(count))
        return cli_fail("nothing was deleted");
    return delete_candidates(state, args, options);
}

static int run_prune(const cli_args *args) {
    pruning state = {.queue = args->operands[0],
                     .claimed = cli_keep(json_object()),
                     .planned = cli_keep(json_object()),
                     .candidates = cli_keep(json_array())};
    rmqr_options *options = cli_worker_options_new(args);
    int exit_code = prune(&state, args, options);
    rmqr_options_free(options);
    cli_api_close(&state.vhost.api);
    return exit_code;
}

static const cli_flag_group flags = {
    "Flags",
    (const cli_flag[]){{"yes", CLI_SWITCH, .help = "do not ask; needed without a terminal"},
                       {"dry-run", CLI_SWITCH, .help = "only list what would be deleted"},
                       {0}}};

const cli_command cli_prune = {
    .name = "prune",
    .operands = "QUEUE",
    .summary = "delete the retry queues that nothing uses any more",
    .description =
        "Lists the retry queues of QUEUE, asks, and deletes those that are empty and that no "
        "running worker or engine can use. Where it cannot know, it refuses. It needs --api, with "
        "a user that has the tag 'monitoring'.\n\n"
        "A worker that is not running declares its retry queues again when it starts. If it has "
        "--no-declare, give its retry flags here: the retry queues that they name are kept.",
    .example = "rmqretry prune orders --api http://localhost:15672",
    .groups = {&flags, &cli_api_flags, &cli_policy_flags, &cli_queue_flags},
    .run = run_prune};
