/* A publisher's life, and how it takes messages in. */
#include "runtime/publisher.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"
#include "core/outbox_outgoing.h"

#include <stdlib.h>

/* A broker that is only slow gets through this many well within their timeout. */
#define MAX_HELD 16384

#define ID_LENGTH 32
#define KNOWN_FLAGS ((unsigned)(RMQR_PUBLISH_FAIL_IF_FULL | RMQR_PUBLISH_ALLOW_UNROUTABLE))

static void destroy(rmqr_publisher *publisher) {
    rmqr_engine_destroy(publisher->engine);
    pthread_cond_destroy(&publisher->has_results);
    pthread_cond_destroy(&publisher->has_freed);
    free(publisher);
}

rmqr_publisher *rmqr_publisher_new(const rmqr_options *options, rmqr_error *error) {
    rmqr_publisher *publisher = calloc(1, sizeof *publisher);
    if (!publisher) {
        rmqr_error_no_memory(error);
        return NULL;
    }
    rmqr_engine *engine = rmqr_engine_start(options, RMQR_FOR_PUBLISHER, NULL, error);
    if (!engine) {
        free(publisher);
        return NULL;
    }
    publisher->engine = engine;
    publisher->options = &engine->context.config.options;
    publisher->lock = &engine->publishing->lock;
    rmqr_cond_init(&publisher->has_results);
    rmqr_cond_init(&publisher->has_freed);
    rmqr_list_init(&publisher->untold);
    rmqr_list_init(&publisher->due);
    /* A seed of its own, so that an id has 128 random bits. */
    rmqr_random random;
    rmqr_random_seed(&random);
    publisher->id_prefix = rmqr_random_next(&random);

    pthread_mutex_lock(publisher->lock);
    engine->publisher = publisher;
    rmqr_status status = rmqr_thread_start(&publisher->callback_thread, RMQR_HANDLER_STACK,
                                           rmqr_publisher_call_back, publisher, error);
    pthread_mutex_unlock(publisher->lock);
    if (!status)
        return publisher;
    rmqr_engine_stop(engine);
    destroy(publisher);
    return NULL;
}

static void write_hex(char out[16], uint64_t bits) {
    for (size_t i = 0; i < 16; i++, bits >>= 4)
        out[i] = "0123456789abcdef"[bits & 15];
}

static rmqr_status fill_ticket(rmqr_publisher *publisher, rmqr_ticket *ticket, rmqr_content parts,
                               unsigned flags, rmqr_error *error) {
    char id[ID_LENGTH];
    if (parts.properties.message_id.len == 0) {
        write_hex(id, rmqr_random_next(&publisher->engine->context.random));
        write_hex(id + ID_LENGTH / 2, publisher->id_prefix);
        parts.properties._flags |= AMQP_BASIC_MESSAGE_ID_FLAG;
        parts.properties.message_id = (amqp_bytes_t){ID_LENGTH, id};
    }
    const char *fault = flags & ~KNOWN_FLAGS ? "it has a flag that this version does not know"
                                             : rmqr_outgoing_fault(&parts);
    if (fault)
        return rmqr_error_set(error, RMQR_E_INVALID, "the message cannot be sent: %s", fault);
    rmqr_copy *copy = &ticket->parcel.copy;
    copy->content = rmqr_content_clone(&parts);
    copy->publication.needs_no_queue = flags & RMQR_PUBLISH_ALLOW_UNROUTABLE;
    ticket->size = sizeof *ticket + sizeof parts + parts.body.len +
                   (size_t)rmqr_properties_size(&parts.properties);
    return copy->content ? RMQR_OK : rmqr_error_no_memory(error);
}

static bool is_on_callback_thread(const rmqr_publisher *publisher) {
    return pthread_equal(pthread_self(), publisher->callback_thread);
}

/* The last message may pass the budget. If each had to fit, small ones would starve a large one. */
static bool has_room(const rmqr_publisher *publisher) {
    return publisher->held < MAX_HELD &&
           publisher->held_bytes < (uint64_t)publisher->options->memory_budget_bytes;
}

static rmqr_status await_room(rmqr_publisher *publisher, unsigned flags, int64_t deadline_ms,
                              rmqr_error *error) {
    /* A callback would wait for room that only its own return can make. */
    bool waits = !(flags & RMQR_PUBLISH_FAIL_IF_FULL) && !is_on_callback_thread(publisher);
    while (waits && !has_room(publisher))
        waits = rmqr_cond_wait(&publisher->has_freed, publisher->lock, deadline_ms);
    if (publisher->closing)
        return rmqr_error_set(error, RMQR_E_INVALID, "the publisher is closing");
    if (has_room(publisher))
        return RMQR_OK;
    return rmqr_error_set(
        error, RMQR_E_FULL,
        "the message was not sent, since the publisher is full with %zu others: %s",
        publisher->held, rmqr_publisher_trouble(publisher));
}

static rmqr_status post(rmqr_publisher *publisher, rmqr_ticket *ticket, unsigned flags,
                        rmqr_error *error) {
    rmqr_list *posted = &publisher->engine->posted;
    int64_t timeout_ms = publisher->options->publish_timeout_ms;
    int64_t deadline_ms = rmqr_now_ms() + timeout_ms;
    pthread_mutex_lock(publisher->lock);
    rmqr_status status = await_room(publisher, flags, deadline_ms, error);
    if (status) {
        pthread_mutex_unlock(publisher->lock);
        return status;
    }
    publisher->held++;
    publisher->held_bytes += ticket->size;
    ticket->number = ++publisher->accepted;
    /* With a callback the time starts here, so those deadlines are in the order of the list. */
    ticket->deadline_ms = ticket->callback ? rmqr_now_ms() + timeout_ms : deadline_ms;
    ticket->in_outbox = true;
    rmqr_list_append(&publisher->untold, &ticket->untold);
    bool is_first = rmqr_list_empty(posted);
    rmqr_list_append(posted, &ticket->parcel.copy.publication.node);
    pthread_mutex_unlock(publisher->lock);
    if (is_first)
        rmqr_wakeup_send(publisher->engine->publishing->wakeup_fd);
    return RMQR_OK;
}

/* With no callback, it waits for the result. */
static rmqr_status publish(rmqr_publisher *publisher, rmqr_content parts, unsigned flags,
                           rmqr_publish_callback callback, void *context, rmqr_error *error) {
    rmqr_ticket *ticket = calloc(1, sizeof *ticket);
    if (!ticket)
        return rmqr_error_no_memory(error);
    ticket->callback = callback;
    ticket->context = context;
    rmqr_status status = fill_ticket(publisher, ticket, parts, flags, error);
    if (!status)
        status = post(publisher, ticket, flags, error);
    if (!status)
        return callback ? RMQR_OK : rmqr_publisher_await(publisher, ticket, error);
    rmqr_content_release(ticket->parcel.copy.content);
    free(ticket);
    return status;
}

rmqr_status rmqr_publish(rmqr_publisher *publisher, const char *exchange, const char *routing_key,
                         const amqp_basic_properties_t *properties, amqp_bytes_t body,
                         unsigned flags, rmqr_error *error) {
    return publish(publisher, rmqr_outgoing(exchange, routing_key, properties, body), flags, NULL,
                   NULL, error);
}

rmqr_status rmqr_publish_async(rmqr_publisher *publisher, const char *exchange,
                               const char *routing_key, const amqp_basic_properties_t *properties,
                               amqp_bytes_t body, unsigned flags, rmqr_publish_callback callback,
                               void *context, rmqr_error *error) {
    if (!callback)
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "rmqr_publish_async needs a callback, or a failure would go unheard");
    return publish(publisher, rmqr_outgoing(exchange, routing_key, properties, body), flags,
                   callback, context, error);
}

/* It stops counting at `most`. */
static size_t count_untold(const rmqr_publisher *publisher, uint64_t last_number, size_t most) {
    size_t count = 0;
    RMQR_EACH(node, &publisher->untold) {
        if (count == most || RMQR_ITEM(node, rmqr_ticket, untold)->number > last_number)
            break;
        count++;
    }
    return count;
}

static int64_t deadline_after(int64_t timeout_ms) {
    int64_t now_ms = rmqr_now_ms();
    return timeout_ms < 0 || timeout_ms > INT32_MAX ? RMQR_NEVER : now_ms + timeout_ms;
}

size_t rmqr_publisher_flush(rmqr_publisher *publisher, int64_t timeout_ms) {
    int64_t deadline_ms = deadline_after(timeout_ms);
    pthread_mutex_lock(publisher->lock);
    uint64_t last_number = publisher->accepted;
    bool waits = !is_on_callback_thread(publisher);
    while (waits && count_untold(publisher, last_number, 1) > 0)
        waits = rmqr_cond_wait(&publisher->has_freed, publisher->lock, deadline_ms);
    size_t left = count_untold(publisher, last_number, SIZE_MAX);
    pthread_mutex_unlock(publisher->lock);
    return left;
}

size_t rmqr_publisher_close(rmqr_publisher *publisher, int64_t timeout_ms) {
    if (!publisher)
        return 0;
    int64_t deadline_ms = deadline_after(timeout_ms);
    /* Unlike a flush, this also waits for what the callbacks publish meanwhile. */
    pthread_mutex_lock(publisher->lock);
    for (bool in_time = true; in_time && !rmqr_list_empty(&publisher->untold);)
        in_time = rmqr_cond_wait(&publisher->has_freed, publisher->lock, deadline_ms);
    publisher->closing = true;
    pthread_mutex_unlock(publisher->lock);

    rmqr_engine_stop(publisher->engine);
    pthread_mutex_lock(publisher->lock);
    publisher->closed = true;
    pthread_cond_signal(&publisher->has_results);
    pthread_mutex_unlock(publisher->lock);
    pthread_join(publisher->callback_thread, NULL);

    size_t left = publisher->cut_short;
    destroy(publisher);
    return left;
}
