#include "dlq/sender.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "message/wire.h"
#include "topology/bindings.h"

#include <pwd.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

/* Enough to hide a quorum queue's commits. It is also the most that a crash can duplicate. */
#define MAX_UNCONFIRMED 1024
#define MAX_UNCONFIRMED_BYTES ((size_t)16 << 20)

#define POOL_PAGE 16384

void rmqr_warn(const rmqr_options *options, const char *format, ...) {
    rmqr_error line;
    va_list arguments;
    va_start(arguments, format);
    rmqr_text_vformat(line.text, sizeof line.text, format, arguments);
    va_end(arguments);
    rmqr_event event = {
        .type = RMQR_EVENT_WARNING, .name = "warning", .text = line.text, .queue = options->queue};
    if (options->on_event)
        options->on_event(&event, options->event_context);
}

static void hear_confirm(void *context, rmqr_publication *publication, rmqr_confirm confirm) {
    rmqr_sender *sender = context;
    sender->unconfirmed_bytes -= publication->body.len;
    sender->on_confirm(sender->context, publication, confirm);
}

static void sign(rmqr_sender *sender) {
    char host[64] = "";
    (void)gethostname(host, sizeof host - 1);
    char buffer[4096];
    struct passwd entry;
    struct passwd *user = NULL;
    (void)getpwuid_r(getuid(), &entry, buffer, sizeof buffer, &user);
    /* A container's user often has no name. */
    if (user)
        rmqr_text_format(sender->who, sizeof sender->who, "%.60s@%s", user->pw_name, host);
    else
        rmqr_text_format(sender->who, sizeof sender->who, "%lu@%s", (unsigned long)getuid(), host);
    struct tm utc = {0};
    gmtime_r(&(time_t){time(NULL)}, &utc);
    (void)strftime(sender->when, sizeof sender->when, "%Y-%m-%dT%H:%M:%SZ", &utc);
}

void rmqr_sender_init(rmqr_sender *sender, const rmqr_options *options, const char *purpose,
                      rmqr_confirm_callback on_confirm, void *context) {
    *sender = (rmqr_sender){.on_confirm = on_confirm, .context = context};
    sign(sender);
    init_amqp_pool(&sender->pool, POOL_PAGE);
    rmqr_link_init(&sender->link, options, purpose, rmqr_pipeline_listener(&sender->pipeline));
    rmqr_pipeline_init(&sender->pipeline, &sender->link, hear_confirm, sender);
}

void rmqr_sender_destroy(rmqr_sender *sender) {
    /* A goodbye in the middle of a body would be a protocol error. */
    if (!rmqr_pipeline_idle(&sender->pipeline))
        rmqr_error_set(rmqr_link_failure(&sender->link), RMQR_E_CONNECTION,
                       "the connection was closed before the broker's confirm");
    rmqr_pipeline_abandon(&sender->pipeline);
    rmqr_link_destroy(&sender->link);
    rmqr_draft_release(&sender->draft);
    empty_amqp_pool(&sender->pool);
    tdestroy(sender->targets, free);
}

/* Any other type of exchange could confirm a copy that its queue never got. */
static rmqr_status check_exchange(rmqr_link *link, const char *name, rmqr_error *error) {
    rmqr_error cause;
    rmqr_status status = rmqr_exchange_declare(link, name, NULL, &cause);
    if (!status && link->options->declare)
        status = rmqr_exchange_declare(link, name, "direct", &cause);
    if (!status || (status == RMQR_E_ACCESS && rmqr_link_ok(link)))
        return RMQR_OK;
    return rmqr_error_set(error, status, "cannot use '%s' as a durable direct exchange: %s", name,
                          cause.text);
}

rmqr_status rmqr_sender_open(rmqr_sender *sender, rmqr_error *error) {
    rmqr_link *link = &sender->link;
    const char *exchange = link->options->exchange;
    rmqr_link_close(link);
    if (rmqr_link_open(link) || rmqr_pipeline_start(&sender->pipeline))
        return rmqr_error_copy(error, &link->error);
    return *exchange ? check_exchange(link, exchange, error) : RMQR_OK;
}

bool rmqr_sender_is_full(const rmqr_sender *sender) {
    return sender->link.blocked || sender->pipeline.confirms.count >= MAX_UNCONFIRMED ||
           sender->unconfirmed_bytes >= MAX_UNCONFIRMED_BYTES;
}

bool rmqr_sender_send(rmqr_sender *sender, rmqr_publication *publication,
                      const amqp_basic_properties_t *properties) {
    if (rmqr_sender_is_full(sender))
        return false;
    sender->found_no_room =
        !rmqr_pipeline_ready(&sender->pipeline, (size_t)rmqr_properties_size(properties));
    if (sender->found_no_room)
        return false;
    sender->unconfirmed_bytes += publication->body.len;
    rmqr_pipeline_send(&sender->pipeline, publication, properties);
    return true;
}

bool rmqr_sender_awaits_room(const rmqr_sender *sender) {
    return sender->found_no_room || sender->pipeline.unsent.len > 0;
}

void rmqr_sender_wait(rmqr_sender *sender, int64_t deadline_ms) {
    rmqr_link *link = &sender->link;
    rmqr_link_wait(link, -1, rmqr_sender_awaits_room(sender), deadline_ms);
    sender->found_no_room = false;
    rmqr_pipeline_continue(&sender->pipeline);
    rmqr_pipeline_check(&sender->pipeline);
    if (link->blocked &&
        rmqr_now_ms() - link->blocked_at_ms > 3 * link->options->network_timeout_ms)
        rmqr_error_set(rmqr_link_failure(link), RMQR_E_TIMEOUT,
                       "a memory or disk alarm on the broker has stopped publishing");
    if (!rmqr_link_ok(link))
        rmqr_pipeline_abandon(&sender->pipeline);
}
