/* The engine's thread: it publishes each copy, again if need be, until the broker has it. */
#include "engine/engine.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread.h"
#include "engine/events.h"
#include "message/wire.h"

#include <stdlib.h>

#define FIRST_RESEND_MS 100
#define MAX_RESEND_MS 5000
#define SWEEP_MS 50
#define REPAIR_MS 1000
#define COMPLAIN_MS 1000

static rmqr_copy *copy_at(rmqr_list *node) { return RMQR_ITEM(node, rmqr_copy, publication.node); }

static bool has_copies(const rmqr_courier *courier) {
    return !rmqr_list_empty(&courier->waiting) || !rmqr_list_empty(&courier->resting) ||
           !rmqr_publisher_idle(&courier->publisher);
}

static void hand_back(rmqr_engine *engine, rmqr_copy *copy, rmqr_outcome verdict) {
    if (!copy->message)
        return;
    copy->message->verdict = verdict;
    rmqr_list_append(&engine->courier.finished, &copy->message->node);
    rmqr_stats_add(&engine->stats, RMQR_COUNT_COPIES_IN_FLIGHT, -1);
    copy->message = NULL;
}

/* The copy must be in no list. */
static void finish(rmqr_engine *engine, rmqr_copy *copy, rmqr_outcome verdict) {
    hand_back(engine, copy, verdict);
    rmqr_content_release(copy->content);
    free(copy);
}

static void refuse(rmqr_engine *engine, rmqr_copy *copy, const char *cause) {
    rmqr_courier *courier = &engine->courier;
    int64_t now_ms = rmqr_now_ms();
    rmqr_error trouble;
    rmqr_error_set(&trouble, RMQR_E_REFUSED, "queue '%s' did not take a copy: %s",
                   engine->config.queues[copy->plan.queue], cause);
    rmqr_stats_add(&engine->stats, RMQR_COUNT_REFUSALS, 1);
    rmqr_engine_set_trouble(engine, &trouble);
    if (now_ms >= courier->complain_at_ms[copy->plan.queue]) {
        courier->complain_at_ms[copy->plan.queue] = now_ms + COMPLAIN_MS;
        rmqr_report(engine, RMQR_EVENT_COPY_REFUSED, "%s", trouble.text);
    }

    if (!copy->message || copy->plan.optional) {
        finish(engine, copy, RMQR_UNSETTLED);
        return;
    }
    int64_t pause_ms = rmqr_doubling_ms(FIRST_RESEND_MS, copy->refusals, MAX_RESEND_MS);
    copy->refusals += pause_ms < MAX_RESEND_MS;
    copy->resend_at_ms = now_ms + pause_ms;
    rmqr_list_append(&courier->resting, &copy->publication.node);
}

/* The promise is kept here: nothing else lets a failed message be acked. */
static void on_confirm(void *context, rmqr_publication *publication, rmqr_confirm confirm) {
    rmqr_engine *engine = context;
    rmqr_courier *courier = &engine->courier;
    rmqr_copy *copy = copy_at(&publication->node);
    if (confirm == RMQR_CONFIRMED) {
        if (copy->message)
            rmqr_report_safe(engine, copy);
        finish(engine, copy, copy->plan.queue == RMQR_DLQ ? RMQR_DEAD : RMQR_RETRIED);
        return;
    }
    courier->repair_due |= confirm == RMQR_RETURNED;
    copy->alone = confirm == RMQR_UNCONFIRMED;
    refuse(engine, copy, rmqr_publisher_explain(&courier->publisher, publication, confirm));
}

static void on_message(void *context, const rmqr_arrival *arrival) {
    rmqr_engine *engine = context;
    rmqr_publisher_hear_message(&engine->courier.publisher, arrival);
    rmqr_content_release(arrival->content);
}

static void on_notice(void *context, const amqp_method_t *method) {
    rmqr_engine *engine = context;
    rmqr_publisher_hear_notice(&engine->courier.publisher, method);
    rmqr_stats_set(&engine->stats, RMQR_COUNT_BLOCKED, engine->courier.link.blocked);
    if (method->id == AMQP_CONNECTION_BLOCKED_METHOD) {
        const amqp_connection_blocked_t *blocked = method->decoded;
        rmqr_error trouble;
        rmqr_error_set(&trouble, RMQR_E_REFUSED, "a broker alarm has paused the copies: %.*s",
                       RMQR_BYTES_ARGS(blocked->reason));
        rmqr_engine_set_trouble(engine, &trouble);
        rmqr_report(engine, RMQR_EVENT_BLOCKED, "%s", trouble.text);
    } else if (method->id == AMQP_CONNECTION_UNBLOCKED_METHOD) {
        rmqr_engine_set_trouble(engine, NULL);
        rmqr_report(engine, RMQR_EVENT_UNBLOCKED, "the broker alarm is over");
    }
}

static rmqr_route route_of(rmqr_courier *courier, const rmqr_copy *copy) {
    return rmqr_setup_route(&courier->setup, &courier->link, copy->plan.queue,
                            copy->content->properties.priority, copy->message->history.routing_key);
}

static rmqr_draft_result draft(rmqr_engine *engine, rmqr_copy *copy) {
    rmqr_courier *courier = &engine->courier;
    rmqr_record *record = &copy->plan.record;
    size_t frame_max = courier->link.frame_max;
    record->lanes_have_priorities = route_of(courier, copy).lowers_priority;
    rmqr_draft_result result = rmqr_record_draft(&courier->draft, copy->content, record, frame_max);
    /* It has not failed, so it does not belong in the DLQ; and the suspect queue has more room. */
    if (result == RMQR_DRAFT_TOO_BIG && copy->plan.purpose != RMQR_COPY_FAILURE &&
        engine->config.options.crash_quarantine) {
        copy->plan.queue = rmqr_suspect_queue(&engine->config);
        record->delay_ms = 0;
        result = rmqr_record_draft(&courier->draft, copy->content, record, frame_max);
    }
    if (result != RMQR_DRAFT_TOO_BIG || copy->plan.optional)
        return result;
    copy->plan.queue = RMQR_DLQ;
    record->failure_class = RMQR_CLASS_OVERSIZE;
    record->retry_count = copy->message->history.retry_count;
    record->delay_ms = 0;
    if (!record->reason)
        record->reason = "its headers leave no room for a trip through a retry queue";
    return rmqr_record_draft(&courier->draft, copy->content, record, frame_max);
}

/* Sends or disposes of the first waiting copy. False if the socket has no room for it. */
static bool send_first(rmqr_engine *engine) {
    rmqr_courier *courier = &engine->courier;
    rmqr_copy *copy = copy_at(courier->waiting.next);
    if (route_of(courier, copy).repair_first) {
        courier->repair_due = true;
        courier->repair_at_ms = 0;
        return true;
    }
    rmqr_draft_result result = copy->message->abandoned ? RMQR_DRAFT_TOO_BIG : draft(engine, copy);
    rmqr_route route = route_of(courier, copy);
    const amqp_basic_properties_t *properties = &courier->draft.properties;
    if (result == RMQR_DRAFT_WHOLE && !route.fault &&
        !rmqr_publisher_ready(&courier->publisher, (size_t)rmqr_properties_size(properties)))
        return false;

    rmqr_list_pop(&courier->waiting);
    if (result == RMQR_DRAFT_TOO_BIG) {
        finish(engine, copy, RMQR_UNSETTLED);
    } else if (result == RMQR_DRAFT_NO_MEMORY) {
        refuse(engine, copy, "out of memory");
    } else if (route.fault) {
        courier->repair_due = true;
        refuse(engine, copy, route.fault);
    } else {
        courier->alone = copy->alone;
        copy->publication.exchange = route.exchange;
        copy->publication.routing_key = route.routing_key;
        copy->target = route.queue;
        copy->publication.body = copy->content->body;
        rmqr_publisher_send(&courier->publisher, &copy->publication, properties);
    }
    return true;
}

static void on_setup_event(void *context, rmqr_event_type type, const char *text) {
    rmqr_engine *engine = context;
    rmqr_stats_add(&engine->stats, RMQR_COUNT_QUEUES_VANISHED, type == RMQR_EVENT_QUEUE_VANISHED);
    rmqr_report(engine, type, "%s", text);
}

static void declare_all(rmqr_engine *engine, bool starting) {
    rmqr_courier *courier = &engine->courier;
    rmqr_error error;
    if (!starting) {
        rmqr_setup_repair(&courier->setup, &courier->link);
    } else if (rmqr_setup_start(&courier->setup, &courier->link, engine->config.for_worker,
                                &error)) {
        rmqr_link_close(&courier->link);
        courier->link.error = error;
    }
    courier->repair_due = false;
    courier->repair_at_ms = starting ? 0 : rmqr_now_ms() + REPAIR_MS;
}

/* Sends what it can. True if it stopped for lack of room in the socket. */
static bool send_waiting(rmqr_engine *engine) {
    rmqr_courier *courier = &engine->courier;
    rmqr_publisher *publisher = &courier->publisher;
    while (rmqr_link_ok(&courier->link) && !courier->link.blocked) {
        if (!rmqr_publisher_continue(publisher))
            return true;
        if (rmqr_list_empty(&courier->waiting))
            break;
        /* A repair waits too: a return from before it could be taken for a copy sent after it. */
        bool repair = courier->repair_due && rmqr_now_ms() >= courier->repair_at_ms;
        if (!rmqr_publisher_idle(publisher) &&
            (repair || courier->alone || copy_at(courier->waiting.next)->alone))
            break;
        if (repair)
            declare_all(engine, false);
        else if (!send_first(engine))
            return true;
    }
    return false;
}

static bool is_unwanted(const rmqr_courier *courier, const rmqr_copy *copy, int64_t now_ms) {
    return !copy->message || copy->message->abandoned ||
           (copy->plan.optional && (courier->link.blocked || now_ms >= copy->give_up_at_ms));
}

/* Puts each unsent copy where it now belongs. */
static void sort_unsent(rmqr_engine *engine, int64_t now_ms) {
    rmqr_courier *courier = &engine->courier;
    rmqr_list unsent;
    rmqr_list_init(&unsent);
    rmqr_list_splice(&unsent, &courier->waiting);
    rmqr_list_splice(&unsent, &courier->resting);
    for (rmqr_list *node; (node = rmqr_list_pop(&unsent));) {
        rmqr_copy *copy = copy_at(node);
        if (is_unwanted(courier, copy, now_ms))
            finish(engine, copy, RMQR_UNSETTLED);
        else
            rmqr_list_append(now_ms < copy->resend_at_ms ? &courier->resting : &courier->waiting,
                             node);
    }
}

/* All that goes by the clock. Returns when to come again. */
static int64_t sweep(rmqr_engine *engine) {
    rmqr_courier *courier = &engine->courier;
    if (!has_copies(courier)) {
        /* Only this thread writes the trouble, so it may read it without the lock. */
        if (engine->trouble.status && rmqr_link_ok(&courier->link) && !courier->link.blocked)
            rmqr_engine_set_trouble(engine, NULL);
        return RMQR_NEVER;
    }
    int64_t now_ms = rmqr_now_ms();
    if (now_ms < courier->sweep_at_ms)
        return courier->sweep_at_ms;
    sort_unsent(engine, now_ms);
    RMQR_EACH(node, &courier->publisher.unconfirmed) {
        if (is_unwanted(courier, copy_at(node), now_ms))
            hand_back(engine, copy_at(node), RMQR_UNSETTLED);
    }
    rmqr_publisher_check(&courier->publisher);
    return courier->sweep_at_ms = now_ms + SWEEP_MS;
}

static bool open_link(rmqr_engine *engine, bool starting) {
    rmqr_courier *courier = &engine->courier;
    if (!rmqr_link_open(&courier->link) && !rmqr_publisher_start(&courier->publisher))
        declare_all(engine, starting);
    return rmqr_link_ok(&courier->link);
}

static int64_t lose_link(rmqr_engine *engine) {
    rmqr_courier *courier = &engine->courier;
    rmqr_engine_set_trouble(engine, &courier->link.error);
    rmqr_publisher_abandon(&courier->publisher);
    rmqr_stats_set(&engine->stats, RMQR_COUNT_BLOCKED, false);
    return rmqr_report_lost(engine, &courier->link);
}

static void serve(rmqr_engine *engine) {
    rmqr_courier *courier = &engine->courier;
    rmqr_link *link = &courier->link;
    int64_t reconnect_at_ms = 0;
    while (rmqr_engine_exchange(engine)) {
        int64_t wake_at_ms = sweep(engine);
        bool needs_room = send_waiting(engine);
        if (rmqr_link_ok(link) && !link->blocked && !needs_room)
            wake_at_ms = rmqr_min(wake_at_ms, rmqr_setup_tend(&courier->setup, link));
        if (!rmqr_list_empty(&courier->finished))
            wake_at_ms = 0;

        bool rung = false;
        if (rmqr_link_ok(link))
            rung = rmqr_link_wait(link, engine->inbox_bell, needs_room, wake_at_ms);
        else if (!link->connection && rmqr_now_ms() < reconnect_at_ms)
            rung = rmqr_wakeup_wait(engine->inbox_bell, rmqr_min(wake_at_ms, reconnect_at_ms));
        else if (!link->connection && open_link(engine, false))
            rmqr_report_reconnected(engine, link);
        else
            reconnect_at_ms = lose_link(engine);
        if (rung)
            rmqr_wakeup_clear(engine->inbox_bell);
    }
}

static void give_everything_back(rmqr_engine *engine) {
    rmqr_courier *courier = &engine->courier;
    /* Half a message is on the wire, so no other frame can follow it. */
    if (courier->publisher.unsent.len > 0)
        rmqr_link_abort(&courier->link);
    rmqr_link_close(&courier->link);
    rmqr_list_splice(&courier->waiting, &courier->resting);
    rmqr_list_splice(&courier->waiting, &courier->publisher.unconfirmed);
    for (rmqr_list *node; (node = rmqr_list_pop(&courier->waiting));)
        finish(engine, copy_at(node), RMQR_UNSETTLED);
    rmqr_engine_exchange(engine);
    rmqr_draft_release(&courier->draft);
    rmqr_setup_release(&courier->setup);
}

static void announce(rmqr_engine *engine, rmqr_engine_state state) {
    pthread_mutex_lock(&engine->lock);
    engine->state = state;
    pthread_cond_broadcast(&engine->changed);
    pthread_mutex_unlock(&engine->lock);
}

void *rmqr_courier_run(void *argument) {
    rmqr_engine *engine = argument;
    rmqr_courier *courier = &engine->courier;
    courier->link.listener = (rmqr_listener){on_message, on_notice, engine};
    rmqr_publisher_init(&courier->publisher, &courier->link, on_confirm, engine);
    rmqr_setup_init(&courier->setup, &engine->config, on_setup_event, engine);
    rmqr_list_init(&courier->waiting);
    rmqr_list_init(&courier->resting);
    rmqr_list_init(&courier->finished);
    if (open_link(engine, true)) {
        announce(engine, RMQR_RUNNING);
        serve(engine);
    } else {
        rmqr_engine_set_trouble(engine, &courier->link.error);
    }
    give_everything_back(engine);
    announce(engine, RMQR_STOPPED);
    return NULL;
}
