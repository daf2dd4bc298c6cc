/* The publishing thread: it keeps its connection, sets up the queues, and steps the outboxes. */
#include "runtime/engine.h"

#include "base/clock.h"
#include "base/thread.h"
#include "runtime/publisher.h"

#define START_AGAIN_MS 1000

/* With many queues, copies get their turn once the upkeep has taken this long. */
#define UPKEEP_AT_ONCE_MS 10

static void hear_setup(void *context, rmqr_event_type type, const char *text) {
    rmqr_count(context, RMQR_COUNT_QUEUES_VANISHED, type == RMQR_EVENT_QUEUE_VANISHED);
    rmqr_report(context, type, "%s", text);
}

/* Tells the consuming side how the setting up went. */
static void describe(rmqr_engine *engine) {
    rmqr_publishing *publishing = engine->publishing;
    pthread_mutex_lock(&publishing->lock);
    engine->described = engine->started;
    engine->traits = engine->setup.traits;
    engine->trouble = engine->start_error;
    publishing->news++;
    if (engine->use != RMQR_FOR_ENGINE)
        rmqr_wakeup_send(publishing->done_fd);
    pthread_mutex_unlock(&publishing->lock);
}

static void start(rmqr_engine *engine) {
    rmqr_error *error = &engine->start_error;
    engine->started =
        !rmqr_has_queues(engine) || !rmqr_setup_start(&engine->setup, engine->pipeline.link,
                                                      engine->use == RMQR_FOR_WORKER, error);
    if (engine->started)
        error->status = RMQR_OK;
    else if (engine->joined)
        rmqr_report(&engine->context, RMQR_EVENT_WARNING, "cannot start yet: %s", error->text);
    engine->start_at_ms = rmqr_now_ms() + START_AGAIN_MS;
    describe(engine);
}

static void repair(rmqr_engine *engine) {
    rmqr_setup_repair(&engine->setup, engine->pipeline.link);
    engine->outbox.now_ms = rmqr_now_ms();
    rmqr_outbox_repaired(&engine->outbox);
    describe(engine);
}

static void open_channel(rmqr_engine *engine) {
    rmqr_pipeline *pipeline = &engine->pipeline;
    rmqr_link_call(pipeline->link, pipeline->channel, AMQP_CHANNEL_OPEN_METHOD,
                   &(amqp_channel_open_t){amqp_empty_bytes}, NULL, NULL);
    engine->channel_open = !rmqr_pipeline_start(pipeline);
}

static void hear_opened(rmqr_publishing *publishing) {
    rmqr_link *link = &publishing->link;
    bool again = publishing->outage.status != RMQR_OK;
    publishing->outage.status = RMQR_OK;
    rmqr_signer_logged_in(&publishing->signer, link->address.user);
    RMQR_EACH_ENGINE(engine, publishing) {
        engine->channel_open = !rmqr_pipeline_start(&engine->pipeline);
        if (engine->started && rmqr_has_queues(engine))
            repair(engine);
    }
    if (!rmqr_link_ok(link))
        return;
    publishing->address = link->next_address - 1;
    publishing->connected = true;
    if (again)
        rmqr_report_link(publishing->engines, link, RMQR_LINK_OPENED);
}

static void hear_lost(rmqr_publishing *publishing) {
    publishing->connected = false;
    publishing->outage = publishing->link.error;
    RMQR_EACH_ENGINE(engine, publishing) {
        rmqr_outboxes_forget_channel(engine);
        rmqr_outbox_lost(&engine->outbox, &publishing->outage);
        rmqr_gauge(&engine->context, RMQR_COUNT_BLOCKED, false);
    }
    if (publishing->engines->joined)
        rmqr_report_link(publishing->engines, &publishing->link, RMQR_LINK_LOST);
}

static rmqr_engine **place_of(rmqr_publishing *publishing, const rmqr_engine *engine) {
    rmqr_engine **place = &publishing->engines;
    while (*place && *place != engine)
        place = &(*place)->next;
    return place;
}

static void enlist(rmqr_publishing *publishing, rmqr_engine *engine) {
    rmqr_link *link = &publishing->link;
    rmqr_setup_init(&engine->setup, &engine->context.config, hear_setup, &engine->context);
    engine->setup.signer = &publishing->signer;
    rmqr_pipeline_init(&engine->pipeline, link, NULL, NULL);
    rmqr_outbox_init(&engine->outbox, &rmqr_link_outbox_driver, &engine->context,
                     &engine->pipeline.confirms);
    engine->outbox.trials.patience_ms = link->options->network_timeout_ms / 2;
    engine->pipeline.channel = (amqp_channel_t)(RMQR_FIRST_QUEUE_CHANNEL + link->queue_channels++);
    *place_of(publishing, NULL) = engine;
    if (rmqr_has_queues(engine))
        rmqr_claim_add(&publishing->claim, &engine->context.config);
}

/* Makes the first try to start an engine, and answers its creator. */
static void admit(rmqr_publishing *publishing, rmqr_engine *engine) {
    rmqr_link *link = &publishing->link;
    if (rmqr_link_ok(link))
        start(engine);
    else
        engine->start_error = link->error;
    bool waits = engine->context.config.options.wait_for_broker || link->options->wait_for_broker;
    bool joined = engine->started || (waits && !rmqr_is_mistake(engine->start_error.status));
    if (!joined) {
        if (engine->channel_open)
            rmqr_link_call(link, engine->pipeline.channel, AMQP_CHANNEL_CLOSE_METHOD,
                           &(amqp_channel_close_t){.reply_code = AMQP_REPLY_SUCCESS}, NULL, NULL);
        *place_of(publishing, engine) = NULL;
        rmqr_setup_release(&engine->setup);
        link->queue_channels--;
    } else if (!engine->started) {
        rmqr_report(&engine->context, RMQR_EVENT_WARNING, "waiting for the broker: %s",
                    engine->start_error.text);
    }
    pthread_mutex_lock(&publishing->lock);
    engine->joined = joined;
    engine->trouble = engine->start_error;
    publishing->joining = NULL;
    pthread_cond_broadcast(&publishing->changed);
    pthread_mutex_unlock(&publishing->lock);
}

/* A question to the broker needs it to be reading, and must not follow half a message. */
static bool can_ask(const rmqr_publishing *publishing) {
    return rmqr_link_ok(&publishing->link) && !publishing->link.blocked && !publishing->needs_room;
}

/*
 * Only when there is something to send. An added queue then gets its channel at the run's login,
 * and not later, when librabbitmq would give it a buffer of the largest frame's size.
 */
static bool needs_channel(const rmqr_engine *engine) {
    return !engine->channel_open && !rmqr_list_empty(&engine->outbox.waiting);
}

static int64_t look_after(rmqr_engine *engine) {
    if (needs_channel(engine))
        open_channel(engine);
    if (!engine->started && rmqr_now_ms() >= engine->start_at_ms)
        start(engine);
    if (!rmqr_has_queues(engine))
        return RMQR_NEVER;
    if (engine->outbox.needs_repair)
        repair(engine);
    return engine->started
               ? rmqr_upkeep_tend(&engine->upkeep, &engine->setup, engine->pipeline.link)
               : engine->start_at_ms;
}

/* Returns when to come again. */
static int64_t serve(rmqr_publishing *publishing) {
    rmqr_link *link = &publishing->link;
    int64_t wake_at_ms = RMQR_NEVER;
    publishing->needs_room = false;
    RMQR_EACH_ENGINE(engine, publishing) {
        publishing->needs_room |= !link->blocked && !rmqr_pipeline_continue(&engine->pipeline);
    }
    if (rmqr_signer_is_asking(&publishing->signer) && can_ask(publishing))
        rmqr_login_name_ask(publishing);
    int64_t enough_at_ms = rmqr_now_ms() + UPKEEP_AT_ONCE_MS;
    RMQR_EACH_ENGINE(engine, publishing) {
        bool urgent = !engine->channel_open || engine->outbox.needs_repair;
        if (can_ask(publishing))
            wake_at_ms = urgent || rmqr_now_ms() < enough_at_ms
                             ? rmqr_min(wake_at_ms, look_after(engine))
                             : 0;
    }
    RMQR_EACH_ENGINE(engine, publishing) {
        rmqr_outbox *outbox = &engine->outbox;
        outbox->now_ms = rmqr_now_ms();
        outbox->open = engine->channel_open && rmqr_link_ok(link) && !link->blocked;
        outbox->frame_max = link->frame_max;
        wake_at_ms = rmqr_min(wake_at_ms, rmqr_outbox_step(outbox));
        publishing->needs_room |= outbox->open && engine->pipeline.unsent.len > 0;
        rmqr_pipeline_check(&engine->pipeline);
        if (!rmqr_list_empty(&outbox->finished) || !rmqr_list_empty(&outbox->ended) ||
            ((outbox->needs_repair || needs_channel(engine)) && can_ask(publishing)))
            wake_at_ms = 0;
    }
    return wake_at_ms;
}

typedef struct {
    bool stop, login;
    rmqr_engine *joining;
} requests;

/* Hands over what is finished, and takes what is posted. */
static requests exchange(rmqr_publishing *publishing) {
    int64_t now_ms = rmqr_now_ms();
    bool idle = true;
    pthread_mutex_lock(&publishing->lock);
    RMQR_EACH_ENGINE(engine, publishing) {
        rmqr_outbox *outbox = &engine->outbox;
        outbox->now_ms = now_ms;
        if (engine->publisher)
            rmqr_publisher_exchange(engine->publisher, outbox);
        for (rmqr_list *node; (node = rmqr_list_pop(&engine->posted));)
            rmqr_outbox_add(outbox, rmqr_message_at(node));
        for (rmqr_list *node; (node = rmqr_list_pop(&outbox->finished));)
            rmqr_events_pass_on(publishing, rmqr_message_at(node));
        idle &= rmqr_confirms_idle(outbox->confirms);
        if (engine->repair_asked && rmqr_outbox_ask_for_repair(outbox))
            engine->repair_asked = false;
        const rmqr_error *trouble =
            publishing->outage.status ? &publishing->outage : &outbox->trouble;
        if (engine->started && (trouble->status || engine->trouble.status))
            engine->trouble = *trouble;
    }
    requests asked = {publishing->stopping, publishing->login_asked && idle, publishing->joining};
    publishing->login_asked &= !idle;
    pthread_mutex_unlock(&publishing->lock);
    return asked;
}

static void give_everything_back(rmqr_publishing *publishing) {
    RMQR_EACH_ENGINE(engine, publishing) {
        /* Half a message is on the wire, so no goodbye can follow it. */
        if (engine->pipeline.unsent.len > 0)
            rmqr_link_abort(&publishing->link);
    }
    rmqr_link_close(&publishing->link);
    RMQR_EACH_ENGINE(engine, publishing) { rmqr_outbox_clear(&engine->outbox); }
    exchange(publishing);
    pthread_mutex_lock(&publishing->lock);
    publishing->stopped = true;
    pthread_cond_broadcast(&publishing->changed);
    pthread_mutex_unlock(&publishing->lock);
}

static void keep_connected(rmqr_publishing *publishing, bool log_in_again) {
    rmqr_link *link = &publishing->link;
    if (log_in_again && rmqr_link_ok(link)) {
        link->next_address--;
        rmqr_link_close(link);
    }
    rmqr_link_change change = rmqr_link_reconnect(link);
    if (change == RMQR_LINK_OPENED)
        hear_opened(publishing);
    else if (change == RMQR_LINK_LOST)
        hear_lost(publishing);
}

void *rmqr_publishing_run(void *argument) {
    rmqr_publishing *publishing = argument;
    rmqr_outboxes_listen(publishing);
    publishing->link.claim = publishing->claim.text;
    for (requests asked; !(asked = exchange(publishing)).stop;) {
        if (asked.joining)
            enlist(publishing, asked.joining);
        if (publishing->engines)
            keep_connected(publishing, asked.login);
        if (asked.joining)
            admit(publishing, asked.joining);

        int64_t wake_at_ms = serve(publishing);
        if (publishing->engines ? rmqr_link_wait(&publishing->link, publishing->wakeup_fd,
                                                 publishing->needs_room, wake_at_ms)
                                : rmqr_wakeup_wait(publishing->wakeup_fd, RMQR_NEVER))
            rmqr_wakeup_clear(publishing->wakeup_fd);
    }
    give_everything_back(publishing);
    return NULL;
}
