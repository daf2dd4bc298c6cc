#include "dlq/lock.h"

#include "base/error.h"
#include "dlq/signature.h"
#include "message/wire.h"
#include "topology/depth.h"
#include "topology/lock.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define NAMEPLATE_SUFFIX RMQR_SCAN_SUFFIX ".by"

/* The broker takes any text in this argument, and quotes it when it refuses another. */
#define NAMEPLATE_ARGUMENT "x-dead-letter-routing-key"

/* For a scan that dies before it has begun to consume from its nameplate. */
#define EXPIRES_MS 60000

static bool name_nameplate(char name[RMQR_NAME_SIZE], const char *queue) {
    return snprintf(name, RMQR_NAME_SIZE, "%s" NAMEPLATE_SUFFIX, queue) < RMQR_NAME_SIZE;
}

/* With `only_ask`, it adds an argument with which the broker refuses to create a classic queue. */
static rmqr_status declare_nameplate(rmqr_link *link, const char *name, const char *text,
                                     bool only_ask, rmqr_error *error) {
    amqp_table_entry_t entries[] = {rmqr_entry("x-queue-type", rmqr_text_field("classic")),
                                    rmqr_entry("x-expires", rmqr_int_field(EXPIRES_MS)),
                                    rmqr_entry("x-dead-letter-exchange", rmqr_text_field("")),
                                    rmqr_entry(NAMEPLATE_ARGUMENT, rmqr_text_field(text)),
                                    rmqr_entry("x-max-age", rmqr_text_field("1s"))};
    amqp_queue_declare_t declare = {.queue = amqp_cstring_bytes(name),
                                    .durable = true,
                                    .auto_delete = true,
                                    .arguments = {only_ask ? 5 : 4, entries}};
    return rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_QUEUE_DECLARE_METHOD, &declare, NULL,
                          error);
}

/* Who holds the queue, as a part of `refusal`. NULL if there is no nameplate. */
static const char *find_holder(rmqr_link *link, const char *queue, rmqr_error *refusal) {
    static const char lead[] = " but current is '";
    char nameplate[RMQR_NAME_SIZE];
    *refusal = (rmqr_error){RMQR_OK, ""};
    if (name_nameplate(nameplate, queue))
        declare_nameplate(link, nameplate, "", true, refusal);
    char *holder = strstr(refusal->text, NAMEPLATE_ARGUMENT) ? strstr(refusal->text, lead) : NULL;
    if (!holder)
        return NULL;
    /* The broker cuts a long refusal short, and then it does not end in a quote. */
    char *last = holder + strlen(holder) - 1;
    if (*last == '\'')
        *last = '\0';
    return holder + strlen(lead);
}

static rmqr_status refuse(const char *queue, const char *holder, rmqr_error *error) {
    if (!holder)
        return rmqr_error_set(error, RMQR_E_BUSY,
                              "another scan holds the letters of queue '%s': try again when it has "
                              "ended, and '%s" RMQR_SCAN_SUFFIX "' is gone",
                              queue, queue);
    return rmqr_error_set(error, RMQR_E_BUSY,
                          "another scan holds the letters of queue '%s': that of %s. Try again "
                          "when it has ended",
                          queue, holder);
}

rmqr_status rmqr_lock_take(rmqr_lock *lock, rmqr_link *link, const char *queue, int64_t patience_ms,
                           rmqr_error *error) {
    rmqr_status status = lock->queue ? RMQR_OK : rmqr_scan_lock(link, queue, patience_ms);
    rmqr_error refusal;
    const char *holder = NULL;
    if (status == RMQR_E_BUSY && error) {
        holder = find_holder(link, queue, &refusal);
        /* One with no name is most likely a worker that is renewing the queue, and soon done. */
        if (!holder)
            status = rmqr_scan_lock(link, queue, 3 * link->options->network_timeout_ms);
    }
    if (!status)
        lock->queue = queue;
    /* A cluster that has lost its majority may not answer a declare. */
    if (!rmqr_link_ok(link))
        return rmqr_error_set(error, link->error.status, "could not read queue '%s': %s", queue,
                              link->error.text);
    if (status != RMQR_E_BUSY)
        return RMQR_OK;
    return error ? refuse(queue, holder, error) : status;
}

void rmqr_lock_sign(rmqr_lock *lock, rmqr_link *link) {
    char name[RMQR_NAME_SIZE];
    if (!lock->queue || lock->has_nameplate || !name_nameplate(name, lock->queue))
        return;
    rmqr_signature signature;
    rmqr_sign(&signature);
    char text[RMQR_NAME_SIZE];
    (void)snprintf(text, sizeof text, "%s since %s, pid %ld", signature.who, signature.when,
                   (long)getpid());
    rmqr_status status = declare_nameplate(link, name, text, false, NULL);
    /* That of a scan which has just died. */
    if (status == RMQR_E_CONFLICT) {
        rmqr_queue_delete(link, name, NULL);
        status = declare_nameplate(link, name, text, false, NULL);
    }
    if (status)
        return;
    lock->has_nameplate = true;
    /* The declare took the same read permission, so this cannot close the main channel. */
    amqp_basic_consume_t consume = {.queue = amqp_cstring_bytes(name), .no_ack = true};
    rmqr_link_call(link, RMQR_MAIN_CHANNEL, AMQP_BASIC_CONSUME_METHOD, &consume, NULL, NULL);
}

void rmqr_lock_release(rmqr_lock *lock, rmqr_link *link) {
    char name[RMQR_NAME_SIZE];
    if (lock->has_nameplate && name_nameplate(name, lock->queue))
        rmqr_queue_delete(link, name, NULL);
    if (lock->queue)
        rmqr_scan_unlock(link, lock->queue);
    *lock = (rmqr_lock){0};
}
