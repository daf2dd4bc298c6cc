/* Publishing messages from their parts. It runs on the caller's thread. */
#include "base/clock.h"
#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "dlq/letter.h"
#include "dlq/scan.h"
#include "dlq/sender.h"
#include "message/wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define TICK_MS 100

struct rmqr_import {
    rmqr_options options;
    rmqr_import_callback callback;
    void *context;
    rmqr_sender sender;
    rmqr_random random;
    char id[17];       /* the sender's draft borrows it */
    rmqr_letter route; /* where the producer published the message that was last checked */
    char source[RMQR_NAME_SIZE]; /* where it failed */
    bool follow_up;              /* that message goes there again, and not to its queue */
    int64_t tended_at_ms;
    uint64_t sent, unsafe;
    rmqr_error first_refusal;
    bool broken; /* the link failed with messages unconfirmed */
};

typedef struct {
    rmqr_publication publication;
    uint64_t mark;
    char bytes[]; /* the queue's names, the producer's exchange and key, then the body */
} parcel;

static void hear_confirm(void *context, rmqr_publication *publication, rmqr_confirm confirm) {
    rmqr_import *import = context;
    parcel *sent = RMQR_ITEM(publication, parcel, publication);
    rmqr_error why = {RMQR_OK, ""};
    import->broken |= confirm == RMQR_UNCONFIRMED;
    if (confirm != RMQR_CONFIRMED) {
        rmqr_error_set(&why, import->broken ? import->sender.link.error.status : RMQR_E_REFUSED,
                       "%s queue '%s': %s", import->broken ? "may or may not be in" : "not in",
                       sent->bytes,
                       rmqr_pipeline_explain(&import->sender.pipeline, publication, confirm));
        if (import->unsafe++ == 0)
            import->first_refusal = why;
    }
    if (import->callback)
        import->callback(sent->mark, why.status ? why.text : NULL, import->context);
    free(sent);
}

rmqr_import *rmqr_import_new(const rmqr_options *options, rmqr_import_callback callback,
                             void *context, rmqr_error *error) {
    if (rmqr_options_check(options, error))
        return NULL;
    rmqr_import *import = calloc(1, sizeof *import);
    if (!import) {
        rmqr_error_no_memory(error);
        return NULL;
    }
    import->options = *options;
    import->callback = callback;
    import->context = context;
    rmqr_random_seed(&import->random);
    rmqr_sender_init(&import->sender, &import->options, "importing", hear_confirm, import);
    if (!rmqr_sender_open(&import->sender, error))
        return import;
    rmqr_import_free(import);
    return NULL;
}

void rmqr_import_free(rmqr_import *import) {
    if (import)
        rmqr_sender_destroy(&import->sender);
    free(import);
}

/*
 * Keeps heartbeats going. If the caller was away for so long that the broker hung up, and nothing
 * was unconfirmed, a new connection does as well.
 */
static rmqr_status tend(rmqr_import *import, rmqr_error *error) {
    rmqr_link *link = &import->sender.link;
    if (!rmqr_link_ok(link) || rmqr_now_ms() - import->tended_at_ms >= TICK_MS) {
        rmqr_sender_wait(&import->sender, 0);
        import->tended_at_ms = rmqr_now_ms();
    }
    if (import->broken)
        return rmqr_error_copy(error, &link->error);
    return rmqr_link_ok(link) ? RMQR_OK : rmqr_sender_open(&import->sender, error);
}

/* On success the sender holds the message's draft. */
rmqr_status rmqr_import_check(rmqr_import *import, const char *queue,
                              const amqp_basic_properties_t *properties, rmqr_error *error) {
    if (!*queue || strlen(queue) >= RMQR_NAME_SIZE || strpbrk(queue, "\r\n"))
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "a queue's name has 1 to 255 bytes and no line break, unlike '%s'",
                              queue);
    rmqr_status status = tend(import, error);
    if (!status)
        status = rmqr_sender_find(&import->sender, queue, error);
    if (status)
        return status;

    rmqr_content content = {0};
    if (properties)
        content.properties = rmqr_properties_tidy(properties);
    rmqr_reading reading;
    rmqr_letter_read(&reading, &content, 0);
    memcpy(import->source, reading.queue, sizeof import->source);
    import->route = (rmqr_letter){.queue = import->source,
                                  .exchange = reading.letter.exchange,
                                  .routing_key = reading.letter.routing_key};
    import->follow_up = rmqr_is_follow_up(&reading.letter) && strcmp(reading.queue, queue) == 0;
    if (import->follow_up)
        return rmqr_sender_draft_follow_up(&import->sender, &reading, false, error);
    /* If it fails again, a purge of the original by its id must not take it too. */
    if (reading.headers.values[RMQR_H_ID].kind) {
        (void)snprintf(import->id, sizeof import->id, "%016" PRIx64,
                       rmqr_random_next(&import->random));
        reading.headers.values[RMQR_H_ID] = rmqr_text_field(import->id);
    }
    rmqr_draft_result result = rmqr_sender_draft(&import->sender, &reading, queue, false);
    if (result != RMQR_DRAFT_TOO_BIG)
        return result == RMQR_DRAFT_WHOLE ? RMQR_OK : rmqr_error_no_memory(error);
    uint64_t size = rmqr_properties_size(&import->sender.draft.properties);
    if (size >= RMQR_UNSENDABLE)
        return rmqr_error_set(
            error, RMQR_E_INVALID,
            "the broker cannot take its properties: they hold a name or short "
            "string over 255 bytes, a number that is not finite or an unknown type");
    return rmqr_error_set(error, RMQR_E_INVALID,
                          "its properties take %" PRIu64
                          " bytes, and with the broker's additions must fit a frame of %zu",
                          size, import->sender.link.frame_max);
}

/* Copies the bytes to `*end`, and makes them point there. */
static void pack(char **end, amqp_bytes_t *bytes) {
    if (bytes->len > 0)
        memcpy(*end, bytes->bytes, bytes->len);
    bytes->bytes = *end;
    *end += bytes->len;
}

static parcel *parcel_new(const char *queue, rmqr_letter *route, amqp_bytes_t body, uint64_t mark) {
    parcel *made = malloc(sizeof *made + RMQR_ADDRESS_SIZE(queue) + route->exchange.len +
                          route->routing_key.len + body.len);
    if (!made)
        return NULL;
    memcpy(made->bytes, queue, strlen(queue) + 1);
    char *end = made->bytes + RMQR_ADDRESS_SIZE(queue);
    pack(&end, &route->exchange);
    pack(&end, &route->routing_key);
    pack(&end, &body);
    made->mark = mark;
    made->publication = (rmqr_publication){
        .exchange = route->exchange, .routing_key = route->routing_key, .body = body};
    return made;
}

rmqr_status rmqr_import_send(rmqr_import *import, const char *queue,
                             const amqp_basic_properties_t *properties, amqp_bytes_t body,
                             uint64_t mark, rmqr_error *error) {
    rmqr_sender *sender = &import->sender;
    rmqr_status status = rmqr_import_check(import, queue, properties, error);
    if (status)
        return status;
    parcel *made = parcel_new(queue, &import->route, body, mark);
    if (!made)
        return rmqr_error_no_memory(error);
    if (!import->follow_up)
        status = rmqr_sender_address(sender, &import->route, import->options.keep_routing_key,
                                     made->bytes, &made->publication, error);
    if (status) {
        free(made);
        return status;
    }
    if (!import->follow_up && *sender->key_warning.text)
        rmqr_report_warning(&import->options, sender->key_warning.text);
    if (!import->follow_up && *sender->binding_warning.text)
        rmqr_report_warning(&import->options, sender->binding_warning.text);
    while (!rmqr_sender_send(sender, &made->publication)) {
        rmqr_sender_wait(sender, rmqr_now_ms() + TICK_MS);
        if (!rmqr_link_ok(&sender->link)) {
            free(made);
            return rmqr_error_copy(error, &sender->link.error);
        }
    }
    import->sent++;
    return RMQR_OK;
}

rmqr_status rmqr_import_finish(rmqr_import *import, rmqr_error *error) {
    while (import->sender.unconfirmed > 0)
        rmqr_sender_wait(&import->sender, rmqr_now_ms() + TICK_MS);
    if (import->unsafe == 0)
        return RMQR_OK;
    return rmqr_error_set(error, import->first_refusal.status,
                          "%" PRIu64 " of %" PRIu64 " messages are not confirmed; the first %s%s",
                          import->unsafe, import->sent,
                          import->first_refusal.status == RMQR_E_REFUSED ? "is " : "",
                          import->first_refusal.text);
}
