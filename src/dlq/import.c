/* Publishing messages from their parts. It runs on the caller's thread. */
#include "base/clock.h"
#include "base/error.h"
#include "base/random.h"
#include "dlq/sender.h"
#include "message/wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TICK_MS 100

struct rmqr_import {
    rmqr_options options;
    rmqr_import_callback callback;
    void *context;
    rmqr_sender sender;
    rmqr_random random;
    int64_t tended_at_ms;
    uint64_t sent, unsafe;
    rmqr_error first_refusal;
    bool broken; /* the link failed with messages unconfirmed */

    /* The message that was last checked. The sender has its draft. */
    rmqr_content content;
    rmqr_reading reading;
    char id[17];
    rmqr_target *queue, *target; /* the two differ for a follow-up */
};

typedef struct {
    rmqr_publication publication;
    const char *queue;
    uint64_t mark;
    char bytes[]; /* those of the publication */
} parcel;

static void hear_confirm(void *context, rmqr_publication *publication, rmqr_confirm confirm) {
    rmqr_import *import = context;
    const rmqr_error *failure = &import->sender.link.error;
    parcel *sent = RMQR_ITEM(publication, parcel, publication);
    rmqr_error why = {RMQR_OK, ""};
    if (confirm == RMQR_UNCONFIRMED) {
        import->broken = true;
        rmqr_error_set(&why, failure->status, "may or may not be in queue '%s': %s", sent->queue,
                       failure->text);
    } else if (confirm != RMQR_CONFIRMED) {
        rmqr_error_set(&why, RMQR_E_REFUSED, "not in queue '%s': %s", sent->queue,
                       rmqr_confirm_explain(publication, confirm));
    }
    if (confirm != RMQR_CONFIRMED && import->unsafe++ == 0)
        import->first_refusal = why;
    if (import->callback)
        import->callback(sent->mark, confirm == RMQR_CONFIRMED ? NULL : why.text, import->context);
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

static rmqr_draft_result draft(rmqr_import *import) {
    rmqr_reading *reading = &import->reading;
    /* If it fails again, a purge of the original by its id must not take it too. */
    if (reading->headers.values[RMQR_H_ID].kind) {
        (void)snprintf(import->id, sizeof import->id, "%016" PRIx64,
                       rmqr_random_next(&import->random));
        reading->headers.values[RMQR_H_ID] = rmqr_text_field(import->id);
    }
    return rmqr_sender_draft(&import->sender, reading, import->target, false);
}

static rmqr_status refuse_properties(const rmqr_sender *sender, rmqr_error *error) {
    uint64_t size = rmqr_properties_size(&sender->draft.properties);
    if (size >= RMQR_UNSENDABLE)
        return rmqr_error_set(
            error, RMQR_E_INVALID,
            "the broker cannot take its properties: they hold a name or short "
            "string over 255 bytes, a number that is not finite or an unknown type");
    return rmqr_error_set(error, RMQR_E_INVALID,
                          "its properties take %" PRIu64
                          " bytes, and with the broker's additions must fit a frame of %zu",
                          size, sender->link.frame_max);
}

rmqr_status rmqr_import_check(rmqr_import *import, const char *queue,
                              const amqp_basic_properties_t *properties, rmqr_error *error) {
    if (!*queue || strlen(queue) >= RMQR_NAME_SIZE || strpbrk(queue, "\r\n"))
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "a queue's name has 1 to 255 bytes and no line break, unlike '%s'",
                              queue);
    const rmqr_letter *letter = &import->reading.letter;
    import->content.properties =
        properties ? rmqr_properties_tidy(properties) : (amqp_basic_properties_t){0};
    rmqr_letter_read(&import->reading, &import->content, 0);
    rmqr_status status = tend(import, error);
    if (!status)
        status = rmqr_sender_find(&import->sender, queue, &import->queue, error);
    import->target = import->queue;
    if (!status && import->reading.is_follow_up && strcmp(letter->queue, queue) == 0)
        status = rmqr_sender_find_follow_up(&import->sender, letter, &import->target, error);
    if (status)
        return status;
    rmqr_draft_result result = draft(import);
    if (result == RMQR_DRAFT_NO_MEMORY)
        return rmqr_error_no_memory(error);
    return result == RMQR_DRAFT_TOO_BIG ? refuse_properties(&import->sender, error) : RMQR_OK;
}

/* Copies the bytes to `*end`, and makes them point there. */
static void pack(char **end, amqp_bytes_t *bytes) {
    if (bytes->len > 0)
        memcpy(*end, bytes->bytes, bytes->len);
    bytes->bytes = *end;
    *end += bytes->len;
}

static parcel *parcel_new(rmqr_publication copy, const char *queue, uint64_t mark) {
    parcel *made = malloc(sizeof *made + copy.exchange.len + copy.routing_key.len + copy.body.len);
    if (!made)
        return NULL;
    *made = (parcel){copy, queue, mark};
    char *end = made->bytes;
    pack(&end, &made->publication.exchange);
    pack(&end, &made->publication.routing_key);
    pack(&end, &made->publication.body);
    return made;
}

rmqr_status rmqr_import_send(rmqr_import *import, const char *queue,
                             const amqp_basic_properties_t *properties, amqp_bytes_t body,
                             uint64_t mark, rmqr_error *error) {
    rmqr_sender *sender = &import->sender;
    rmqr_status status = rmqr_import_check(import, queue, properties, error);
    rmqr_publication copy = {.body = body};
    if (!status)
        status = rmqr_sender_address(sender, import->target, &import->reading.letter,
                                     import->options.keep_routing_key, &copy, error);
    if (status)
        return status;
    parcel *made = parcel_new(copy, import->queue->name, mark);
    if (!made)
        return rmqr_error_no_memory(error);
    while (!rmqr_sender_send(sender, &made->publication, &sender->draft.properties)) {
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
    while (!rmqr_pipeline_idle(&import->sender.pipeline))
        rmqr_sender_wait(&import->sender, rmqr_now_ms() + TICK_MS);
    if (import->unsafe == 0)
        return RMQR_OK;
    return rmqr_error_set(error, import->first_refusal.status,
                          "%" PRIu64 " of %" PRIu64 " messages are not confirmed; the first %s%s",
                          import->unsafe, import->sent,
                          import->first_refusal.status == RMQR_E_REFUSED ? "is " : "",
                          import->first_refusal.text);
}
