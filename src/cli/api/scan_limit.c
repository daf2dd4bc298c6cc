#include "cli/api/scan_limit.h"

#include "cli/api/policies.h"
#include "cli/api/same_broker.h"
#include "cli/output/output.h"

enum { DEFAULT_LIMIT_FROM_4 = 20 };

/* -1 if there is none. Before RabbitMQ 4, a negative limit acts as 0. */
static int64_t limit_under(const cli_terms *terms) {
    const json_t *setting = cli_setting_under(terms, "delivery-limit").value;
    bool from_4 = terms->major_version >= 4;
    int64_t limit = cli_integer_of(setting);
    if (!setting)
        return from_4 ? DEFAULT_LIMIT_FROM_4 : -1;
    if (limit < 0)
        return from_4 ? -1 : 0;
    return limit < INT32_MAX ? limit : -1;
}

/* An answer that is in doubt can make a scan more careful, but never less. */
static int apply(const cli_args *args, rmqr_scan *scan, const cli_policies *policies,
                 const json_t *queue, const char *doubt) {
    cli_terms terms = cli_terms_of(policies, queue);
    for (int kind = 0; kind < CLI_POLICY_KINDS; kind++) {
        const json_t *likely = cli_policy_in_doubt(policies, queue, kind);
        if (likely) {
            terms.policies[kind] = likely;
            doubt = doubt ? doubt : "the API does not say which policy applies";
        }
    }
    const char *dlq = args->operands[0];
    bool force = cli_has(args, "force");
    int64_t limit = limit_under(&terms);
    if (doubt && limit >= 0 && !force)
        return cli_fail("by the API '%s' has a delivery limit of %lld, but the real one may be "
                        "lower, because %s. Use --force only if you know that the limit is right",
                        dlq, (long long)limit, doubt);
    if (!doubt || limit >= 0)
        rmqr_scan_set_delivery_limit(scan, limit);

    cli_setting delay = cli_setting_under(&terms, "delayed-retry-type");
    if (!delay.policy || cli_setting_is(delay, "disabled") || force)
        return CLI_OK;
    return cli_fail("policy '%s' gives '%s' delayed retry, so the broker hides its dead letters "
                    "for a while after each read. Keep that policy off it, or use --force to read "
                    "those that it shows now",
                    cli_string_at(delay.policy, "name"), dlq);
}

/* A command such as purge runs several scans, and the proof takes seconds. */
static int prove_once(cli_api *api, const cli_args *args, const char **doubt) {
    static bool tried;
    static const char *obstacle;
    int exit_code = tried ? CLI_OK : cli_prove_same_broker(api, args, &obstacle);
    if (!tried && obstacle)
        cli_message("warning: cannot tell that the API is the URL's broker, so it vouches for "
                    "nothing: %s",
                    obstacle);
    tried = !exit_code;
    *doubt = obstacle;
    return exit_code;
}

int cli_api_inform_scan(const cli_args *args, rmqr_scan *scan) {
    cli_api *api = NULL;
    cli_policies policies = {0};
    json_t *queue = NULL;
    const char *doubt = NULL;
    int exit_code = cli_api_open(args, &api);
    if (!exit_code)
        exit_code = prove_once(api, args, &doubt);
    if (!exit_code && !(queue = cli_api_get(api, "queues/@/$", args->operands[0])))
        exit_code = cli_api_fail(api);
    if (cli_string_is(queue, "type", "quorum"))
        exit_code = cli_policies_load_for(&policies, api, queue)
                        ? apply(args, scan, &policies, queue, doubt)
                        : cli_api_fail(api);
    json_decref(queue);
    cli_policies_free(&policies);
    cli_api_close(api);
    return exit_code;
}
