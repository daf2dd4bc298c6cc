/* What the management API knows of a DLQ, and AMQP does not show. */
#include "cli/api/policies.h"
#include "cli/dlq/scan.h"
#include "cli/output/output.h"

#define DEFAULT_LIMIT_FROM_4 20

static int apply(const dlq_scan *scan, const cli_policies *policies, const json_t *queue) {
    cli_setting limit = cli_setting_of(policies, queue, "delivery-limit");
    bool from_4 = policies->major_version >= 4;
    int64_t number = (int64_t)json_number_value(limit.value);
    /* Before RabbitMQ 4, a negative limit acts as 0. */
    if (limit.value)
        rmqr_scan_set_delivery_limit(scan->scan, number < 0 && !from_4 ? 0 : number);
    else
        rmqr_scan_set_delivery_limit(scan->scan, from_4 ? DEFAULT_LIMIT_FROM_4 : -1);

    cli_setting delay = cli_setting_of(policies, queue, "delayed-retry-type");
    if (!delay.policy || cli_setting_is(delay, "disabled") || cli_has(scan->args, "force"))
        return CLI_OK;
    return cli_fail("policy '%s' gives '%s' delayed retry, so the broker hides its dead letters "
                    "for a while after each read. Keep that policy off it, or use --force to read "
                    "those that it shows now",
                    cli_string_at(delay.policy, "name"), scan->args->operands[0]);
}

int dlq_apply_policies(const dlq_scan *scan) {
    cli_api *api = NULL;
    cli_policies policies = {0};
    json_t *queue = NULL;
    int exit_code = cli_api_open(scan->args, &api);
    if (exit_code == CLI_OK && (!cli_policies_load(&policies, api) ||
                                !(queue = cli_api_get(api, "queues/@/$", scan->args->operands[0]))))
        exit_code = cli_api_fail(api);
    if (exit_code == CLI_OK && cli_string_is(queue, "type", "quorum"))
        exit_code = apply(scan, &policies, queue);
    json_decref(queue);
    cli_policies_free(&policies);
    cli_api_close(api);
    return exit_code;
}
