/* Running the handler one attempt at a time, and moving the clock between attempts. */
#include "kit/kit.h"

#include "base/error.h"
#include "core/report.h"
#include "message/wire.h"

#include <stdlib.h>

/* Longer than any delay or timeout, and far from an overflow. */
#define MOST_ADVANCE_MS (INT64_C(3650) * 86400000)

static void enter(rmqr_kit *kit) {
    pthread_mutex_lock(&kit->lock);
    kit->core.now_ms = kit->now_ms;
}

static void take_copied(rmqr_kit *kit) {
    for (rmqr_list *node; (node = rmqr_list_pop(&kit->outbox.finished));)
        rmqr_core_copied(rmqr_message_at(node));
}

/* Frees the kit if it was only waiting for this caller. */
static void leave(rmqr_kit *kit) {
    bool unused = kit->core.ended && rmqr_capacity_in_use(&kit->inbox.capacity) == 0;
    pthread_mutex_unlock(&kit->lock);
    if (!unused)
        return;
    rmqr_outbox_clear(&kit->outbox);
    take_copied(kit);
    rmqr_core_clear(&kit->core);
    for (rmqr_list *node; (node = rmqr_list_pop(&kit->queued));)
        rmqr_message_destroy(rmqr_message_at(node));
    rmqr_kit_free_results(kit);
    pthread_mutex_destroy(&kit->lock);
    free(kit);
}

static void step(rmqr_kit *kit) {
    rmqr_core_step(&kit->core);
    kit->out_of_memory |= !rmqr_list_empty(&kit->inbox.needs_copy);
    take_copied(kit);
}

/* Any result but a plain success is recorded when its copies are published. */
static void tell_core(rmqr_kit *kit, void (*tell)(rmqr_message *), rmqr_message *message) {
    bool given_up = message->stage == RMQR_STAGE_TIMED_OUT; /* then this may free it */
    tell(message);
    if (kit->core.ended || given_up)
        return;
    if (message->stage == RMQR_STAGE_SAFE)
        rmqr_kit_record(kit, message, RMQR_DONE);
    else if (message->stage == RMQR_STAGE_RUNNING && !message->finished)
        rmqr_kit_record(kit, message, RMQR_PENDING);
    step(kit);
}

static void act(rmqr_core *core, const rmqr_action *action) {
    if (action->kind == RMQR_DO_COPY)
        rmqr_kit_copy((rmqr_kit *)core, action->message);
}

static void finish_kept(rmqr_core *core, rmqr_message *message) {
    rmqr_kit *kit = (rmqr_kit *)core;
    enter(kit);
    tell_core(kit, rmqr_core_finished, message);
    leave(kit);
}

static int64_t read_clock(rmqr_core *core) { return ((rmqr_kit *)core)->now_ms; }

static int64_t read_unix_clock(const rmqr_context *context) {
    return RMQR_ITEM(context, rmqr_kit, context)->now_ms;
}

static void notify(rmqr_context *context, rmqr_event_type type, const char *text) {
    if (!RMQR_ITEM(context, rmqr_kit, context)->core.ended)
        rmqr_tell(&context->config.options, (rmqr_event){.type = type, .text = text});
}

rmqr_kit *rmqr_kit_new(const rmqr_options *options, rmqr_error *error) {
    static const rmqr_driver driver = {act, finish_kept, read_clock};
    rmqr_kit *kit = calloc(1, sizeof *kit);
    rmqr_status status = kit ? rmqr_config_init(&kit->context.config, options, true, error)
                             : rmqr_error_no_memory(error);
    if (!status && !options->handler)
        status = rmqr_error_set(error, RMQR_E_INVALID, "a test kit needs option handler");
    if (!kit || status) {
        free(kit);
        return NULL;
    }
    pthread_mutex_init(&kit->lock, NULL);
    rmqr_list_init(&kit->queued);
    kit->now_ms = RMQR_KIT_EPOCH_MS;
    kit->context.failed_by = "test-kit:0";
    kit->context.notify = notify;
    kit->context.unix_ms = read_unix_clock;
    kit->context.signer = &kit->signer;
    rmqr_signer_logged_in(&kit->signer, "test-kit");
    /* No process ever crashes, and there is no consumer to manage. */
    kit->context.config.options.crash_quarantine = false;
    rmqr_core_init(&kit->core, &driver, kit->now_ms);
    kit->core.own_loop = true;
    rmqr_core_add(&kit->core, &kit->inbox, &kit->context);
    rmqr_core_connected(&kit->core);
    rmqr_core_attached(&kit->inbox);
    rmqr_outbox_init(&kit->outbox, &rmqr_kit_outbox_driver, &kit->context, &kit->confirms);
    kit->outbox.open = true;
    kit->outbox.frame_max = AMQP_DEFAULT_FRAME_SIZE;
    return kit;
}

void rmqr_kit_free(rmqr_kit *kit) {
    if (!kit)
        return;
    enter(kit);
    kit->core.ended = true;
    if (kit->again)
        rmqr_core_returned(kit->again);
    leave(kit);
}

rmqr_status rmqr_kit_publish(rmqr_kit *kit, const char *exchange, const char *routing_key,
                             const amqp_basic_properties_t *properties, amqp_bytes_t body,
                             rmqr_error *error) {
    rmqr_content parts = {.body = body,
                          .exchange = amqp_cstring_bytes(exchange),
                          .routing_key = amqp_cstring_bytes(routing_key)};
    if (properties)
        parts.properties = *properties;
    if (parts.exchange.len > UINT8_MAX || parts.routing_key.len > UINT8_MAX ||
        rmqr_properties_size(&parts.properties) >= RMQR_UNSENDABLE || (body.len && !body.bytes))
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "no broker would take this message: a name or short string has more "
                              "than 255 bytes, a header is not finite or of an unknown type, or "
                              "the body has a length and no bytes");
    enter(kit);
    rmqr_kit_enqueue(kit, &parts, 0);
    rmqr_status status = kit->out_of_memory ? rmqr_error_no_memory(error) : RMQR_OK;
    pthread_mutex_unlock(&kit->lock);
    return status;
}

rmqr_status rmqr_kit_redeliver(rmqr_kit *kit, const rmqr_kit_result *result, rmqr_error *error) {
    enter(kit);
    const rmqr_kit_entry *entry = kit->first;
    while (entry && &entry->result != result)
        entry = entry->next;
    if (entry && !kit->out_of_memory)
        rmqr_kit_enqueue(kit, entry->delivery->content, 0);
    bool out_of_memory = kit->out_of_memory;
    pthread_mutex_unlock(&kit->lock);
    if (out_of_memory)
        return rmqr_error_no_memory(error);
    if (!entry)
        return rmqr_error_set(error, RMQR_E_INVALID, "that is not a result of this test kit");
    return RMQR_OK;
}

void rmqr_kit_advance_ms(rmqr_kit *kit, int64_t elapsed_ms) {
    kit->now_ms += rmqr_max(0, rmqr_min(elapsed_ms, MOST_ADVANCE_MS));
}

/* Called with the lock, and lets it go while the user's code runs. */
static void run_once(rmqr_kit *kit, rmqr_message *message) {
    const rmqr_options *options = kit->inbox.options;
    kit->again = NULL;
    if (rmqr_judge_expired(message)) {
        tell_core(kit, rmqr_core_returned, message);
        return;
    }
    pthread_mutex_unlock(&kit->lock);
    int code = options->handler(message, options->handler_context);
    bool judged = !message->kept && kit->now_ms < message->deadline_ms;
    if (judged)
        rmqr_judge(message, code);
    enter(kit);
    /* Taking the retry clears the reason, which the result must show. */
    rmqr_message before = judged ? *message : (rmqr_message){0};
    if (judged && message->stage == RMQR_STAGE_RUNNING && rmqr_take_immediate_retry(message)) {
        rmqr_kit_record(kit, &before, RMQR_RETRIED);
        kit->again = message;
    } else {
        tell_core(kit, rmqr_core_returned, message);
    }
}

/* RMQR_NEVER if only the user can make something happen. */
static int64_t next_event_ms(const rmqr_kit *kit) {
    const rmqr_inbox *inbox = &kit->inbox;
    bool core_waits = (inbox->capacity.running > 0 && inbox->options->handler_timeout_ms) ||
                      (inbox->capacity.running == 0 && !rmqr_list_empty(&inbox->waiting)) ||
                      !rmqr_list_empty(&inbox->order.resting) ||
                      (inbox->last_reason == RMQR_HOLD_RATE && !rmqr_list_empty(&inbox->waiting));
    return rmqr_min(core_waits ? kit->core.wake_at_ms : RMQR_NEVER,
                    rmqr_list_empty(&kit->queued) ? RMQR_NEVER
                                                  : rmqr_message_at(kit->queued.next)->started_ms);
}

static rmqr_kit_entry *unread(const rmqr_kit *kit) {
    return kit->read ? kit->read->next : kit->first;
}

/* False if nothing is left to happen. */
static bool go_on(rmqr_kit *kit) {
    if (kit->again && kit->again->stage == RMQR_STAGE_RUNNING) {
        run_once(kit, kit->again);
        return true;
    }
    if (kit->again) /* it has timed out meanwhile */
        rmqr_core_returned(kit->again);
    kit->again = NULL;
    rmqr_kit_deliver_due(kit);
    step(kit);
    if (unread(kit))
        return true;
    rmqr_message *message = rmqr_core_start(&kit->inbox);
    int64_t at_ms = next_event_ms(kit);
    if (message)
        run_once(kit, message);
    else if (at_ms != RMQR_NEVER)
        rmqr_kit_advance_ms(kit, at_ms - kit->now_ms);
    kit->core.now_ms = kit->now_ms;
    return message || at_ms != RMQR_NEVER;
}

const rmqr_kit_result *rmqr_kit_next(rmqr_kit *kit) {
    static const rmqr_kit_result no_memory = {
        .outcome = RMQR_UNSETTLED, .reason = "out of memory", .failure_class = ""};
    enter(kit);
    while (!kit->out_of_memory && !unread(kit) && go_on(kit))
        continue;
    rmqr_kit_entry *entry = unread(kit);
    kit->read = entry ? entry : kit->read;
    const rmqr_kit_result *result = kit->out_of_memory ? &no_memory : entry ? &entry->result : NULL;
    pthread_mutex_unlock(&kit->lock);
    return result;
}
