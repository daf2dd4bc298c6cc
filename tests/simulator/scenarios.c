#include "simulator/scenarios.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

rmqr_queue_traits plain_queue(bool quorum) {
    return (rmqr_queue_traits){.known = true, .quorum = quorum, .delivery_limit = quorum ? 20 : -1};
}

/* The core words its events only if there is a callback, and then gives them to the driver. */
static void ignore(const rmqr_event *event, void *context) {
    (void)event;
    (void)context;
}

service *add_service(rmqr_queue_traits traits, const char *format, ...) {
    static const char *const names[MOST_SERVICES] = {"orders", "refunds", "mail"};
    service *added = allocate(sizeof *added);
    added->index = world.service_count;
    added->traits = traits;
    world.services[world.service_count++] = added;

    char text[512];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(text, sizeof text, format, values);
    va_end(values);
    trace("'%s' is %s%s, with delivery limit %d and options: %s", names[added->index],
          traits.quorum ? "quorum" : "classic", traits.single_active ? ", single active" : "",
          (int)traits.delivery_limit, text);

    rmqr_error error = {RMQR_OK, ""};
    rmqr_options *options = rmqr_options_new("amqp://localhost", names[added->index]);
    rmqr_options_set_event_callback(options, ignore, NULL);
    rmqr_options_add_poison_code(options, CODE_POISON);
    rmqr_options_add_discard_code(options, CODE_UNWANTED);
    rmqr_options_add_rule(options, CODE_RATE_LIMITED, 5, (int64_t[]){1000}, 1);
    for (char *rest = text, *name; !error.status && (name = strsep(&rest, " "));) {
        char *value = name;
        if (*strsep(&value, "="))
            error.status = rmqr_options_set(options, name, value, &error);
    }
    if (error.status || rmqr_config_init(&added->config, options, true, &error)) {
        fprintf(stderr, "a scenario has bad options: %s\n", error.text);
        exit(2);
    }
    rmqr_options_free(options);
    queues_declare(added);
    return added;
}

service *add_plain(const char *options) {
    return add_service(plain_queue(one_in(2)), "%s", options);
}

void start_workers(int count) {
    for (int i = 0; i < count; i++)
        process_start(i);
}

void end_workers(void) {
    for (int i = 0; i < MOST_WORKERS && world.workers[i]; i++)
        process_end(world.workers[i]);
}

void start_over(uint64_t seed) {
    end_workers();
    world_end();
    world_begin(seed);
}

void refuse_copies(const service *owner, int64_t duration_ms) {
    for (queue *target = &owner->queues[RMQR_DLQ]; target < follow_up_queue(owner); target++)
        target->full_until_ms = world.now_ms + duration_ms;
}

bool have_good_ones_succeeded(void) {
    for (int i = world.order_count - 1; i >= 0; i--)
        if (world.orders[i]->nature == GOOD && world.orders[i]->successes == 0)
            return false;
    return true;
}
