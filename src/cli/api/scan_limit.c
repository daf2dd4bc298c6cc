#include "cli/api/scan_limit.h"

#include "cli/api/policies.h"
#include "cli/api/same_broker.h"

/* An answer that is in doubt can make a scan more careful, but never less. */
static void apply(cli_api *api, rmqr_scan *scan, json_t *queue, const char *doubt) {
    cli_update_policies_of(api, queue);
    for (int kind = 0; kind < CLI_POLICY_KINDS; kind++) {
        json_t *likely = cli_policy_in_doubt(api, queue, kind);
        if (likely) {
            cli_suppose_policy(queue, kind, likely);
            doubt = doubt ? doubt : "the API does not say which policy applies";
        }
    }
    const char *dlq = cli_string_at(queue, "name");
    bool force = cli_has(api->args, "force");
    int64_t limit = cli_delivery_limit_of(api, queue);
    if (!doubt || limit >= 0)
        rmqr_scan_set_delivery_limit(scan, limit);
    if (doubt && limit >= 0 && !force)
        cli_api_fail(api,
                     "by the API '%s' has a delivery limit of %lld, but the real one may be "
                     "lower, because %s. Use --force only if you know that the limit is right",
                     dlq, (long long)limit, doubt);
    const json_t *delaying = cli_delayed_retry_of(api, queue).policy;
    if (delaying && !force)
        cli_api_fail(api,
                     "policy '%s' gives '%s' delayed retry, so the broker hides its dead letters "
                     "for a while after each read. Keep that policy off it, or use --force to read "
                     "those that it shows now",
                     cli_string_at(delaying, "name"), dlq);
}

/* A command such as purge runs several scans, and the proof can take seconds. */
static const char *prove_once(cli_api *api) {
    static bool tried;
    static const char *obstacle;
    if (tried)
        return obstacle;
    obstacle = cli_prove_same_broker(api);
    tried = !api->exit_code;
    if (obstacle)
        cli_message("warning: cannot tell that the API is the URL's broker, so it vouches for "
                    "nothing: %s",
                    obstacle);
    return obstacle;
}

int cli_api_inform_scan(const cli_args *args, rmqr_scan *scan) {
    cli_api api;
    cli_api_open(&api, args);
    const char *doubt = prove_once(&api);
    json_t *queue = cli_api_get(&api, JSON_OBJECT, "queues/@/$", args->operands[0]);
    if (cli_string_is(queue, "type", "quorum"))
        apply(&api, scan, queue, doubt);
    return cli_api_close(&api);
}
