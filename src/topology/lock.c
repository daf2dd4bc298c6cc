#include "topology/lock.h"

#include "base/clock.h"
#include "base/text.h"
#include "message/moment.h"
#include "message/wire.h"
#include "topology/depth.h"
#include "topology/shape.h"

#include <stdio.h>
#include <unistd.h>

/* Each try at a lock that is taken is an error in the broker's log. */
#define POLL_MS 500

/* For a holder that dies before it has begun to consume from its nameplate. */
#define NAMEPLATE_EXPIRES_MS 60000

static bool add_suffix(char name[RMQR_NAME_SIZE], const char *stem, const char *suffix) {
    return snprintf(name, RMQR_NAME_SIZE, "%s%s", stem, suffix) < RMQR_NAME_SIZE;
}

/*
 * The broker takes any text as a dead-letter routing key, and a refused declare shows it. The
 * exchange that must go with it is one to which this user may write.
 */
static rmqr_status declare_nameplate(rmqr_link *link, const char *name, const char *text) {
    amqp_table_entry_t entries[] = {rmqr_entry("x-queue-type", rmqr_text_field("classic")),
                                    rmqr_entry("x-expires", rmqr_int_field(NAMEPLATE_EXPIRES_MS)),
                                    rmqr_entry(RMQR_DLX, rmqr_text_field(link->options->exchange)),
                                    rmqr_entry(RMQR_DLX_KEY, rmqr_text_field(text))};
    amqp_queue_declare_t declare = {.queue = amqp_cstring_bytes(name),
                                    .durable = true,
                                    .auto_delete = true,
                                    .arguments = {4, entries}};
    return rmqr_link_ask(link, AMQP_QUEUE_DECLARE_METHOD, &declare, NULL);
}

/* A part of `nameplate`, or "" if the holder has none. */
static const char *find_holder(rmqr_link *link, const char *lock, rmqr_shape *nameplate) {
    char name[RMQR_NAME_SIZE];
    if (!add_suffix(name, lock, ".by") || rmqr_shape_learn(link, name, NULL, nameplate, NULL))
        return "";
    const rmqr_shape_argument *text = rmqr_shape_find(nameplate, RMQR_DLX_KEY);
    return text ? text->value : "";
}

static rmqr_status await_lock(rmqr_link *link, const char *name, int64_t patience_ms) {
    amqp_queue_declare_t declare = {.queue = amqp_cstring_bytes(name), .exclusive = true};
    int64_t deadline_ms = rmqr_now_ms() + patience_ms;
    for (;; rmqr_link_wait(link, -1, false, rmqr_now_ms() + POLL_MS)) {
        bool last = rmqr_now_ms() >= deadline_ms;
        rmqr_status status = rmqr_link_ask(link, AMQP_QUEUE_DECLARE_METHOD, &declare, NULL);
        /* Whoever may not declare a lock still respects one. */
        if (status == RMQR_E_ACCESS && rmqr_queue_look(link, name, NULL, NULL) == RMQR_E_BUSY)
            status = RMQR_E_BUSY;
        if (status != RMQR_E_BUSY || last)
            return status;
    }
}

static rmqr_status refuse(const char *queue, const char *holder, rmqr_error *error) {
    if (!*holder)
        return rmqr_error_set(error, RMQR_E_BUSY,
                              "another scan holds the letters of queue '%s': try again when it has "
                              "ended, and '%s" RMQR_SCAN_SUFFIX "' is gone",
                              queue, queue);
    return rmqr_error_set(error, RMQR_E_BUSY,
                          "another scan holds the letters of queue '%s': that of %s. Try again "
                          "when it has ended",
                          queue, holder);
}

rmqr_status rmqr_queue_lock_take(rmqr_queue_lock *lock, rmqr_link *link, const char *queue,
                                 int64_t patience_ms, rmqr_error *error) {
    char name[RMQR_NAME_SIZE];
    if (*lock->name || !add_suffix(name, queue, RMQR_SCAN_SUFFIX))
        return RMQR_OK;
    rmqr_status status = await_lock(link, name, patience_ms);
    rmqr_shape nameplate;
    const char *holder = "";
    if (status == RMQR_E_BUSY && error) {
        holder = find_holder(link, name, &nameplate);
        bool renewing = strstr(holder, RMQR_RENEWING_WORKER) == holder;
        /* A holder with no nameplate may have just left. */
        status = await_lock(link, name, renewing ? 3 * link->options->network_timeout_ms : 0);
    }
    if (!status)
        memcpy(lock->name, name, sizeof name);
    /* A cluster that has lost its majority may not answer a declare. */
    if (!rmqr_link_ok(link))
        return rmqr_error_set(error, link->error.status, "could not read queue '%s': %s", queue,
                              link->error.text);
    return status == RMQR_E_BUSY ? refuse(queue, holder, error) : RMQR_OK;
}

void rmqr_queue_lock_sign(rmqr_queue_lock *lock, rmqr_link *link, const char *who) {
    char name[RMQR_NAME_SIZE];
    if (!*lock->name || lock->has_nameplate || !add_suffix(name, lock->name, ".by"))
        return;
    char now[RMQR_MOMENT_SIZE];
    rmqr_moment_write(now, rmqr_unix_ms());
    char text[RMQR_NAME_SIZE];
    rmqr_text_format(text, sizeof text, "%s since %.19sZ, pid %ld", who, now, (long)getpid());
    rmqr_status status = declare_nameplate(link, name, text);
    /* That of a holder which has just died. */
    if (status == RMQR_E_CONFLICT && !rmqr_queue_delete(link, name, NULL))
        status = declare_nameplate(link, name, text);
    if (status)
        return;
    lock->has_nameplate = true;
    /* The declare took the same read permission, so this cannot close the main channel. */
    amqp_basic_consume_t consume = {.queue = amqp_cstring_bytes(name), .no_ack = true};
    rmqr_link_call(link, RMQR_MAIN_CHANNEL, AMQP_BASIC_CONSUME_METHOD, &consume, NULL, NULL);
}

void rmqr_queue_lock_release(rmqr_queue_lock *lock, rmqr_link *link) {
    char nameplate[RMQR_NAME_SIZE];
    if (lock->has_nameplate && add_suffix(nameplate, lock->name, ".by"))
        rmqr_queue_delete(link, nameplate, NULL);
    if (*lock->name)
        rmqr_queue_delete(link, lock->name, NULL);
    *lock = (rmqr_queue_lock){0};
}

bool rmqr_is_locked(rmqr_link *link, const char *queue) {
    char name[RMQR_NAME_SIZE];
    return add_suffix(name, queue, RMQR_SCAN_SUFFIX) &&
           rmqr_queue_look(link, name, NULL, NULL) == RMQR_E_BUSY;
}
