#include "simulator/ledger.h"

#include "base/text.h"
#include "message/wire.h"

#include <inttypes.h>
#include <stdio.h>

/* RabbitMQ 4's default. The worker must keep innocent messages from reaching it. */
#define USUAL_DELIVERY_LIMIT 20

/* Each fault may double a message, and a run has few faults. */
#define MOST_DUPLICATES 64

static char zeros[8 << 20];

int64_t number_in(amqp_bytes_t digits) {
    int64_t number = 0;
    for (size_t i = 0; i < digits.len; i++)
        number = number * 10 + ((const char *)digits.bytes)[i] - '0';
    return number;
}

order *order_of(const rmqr_content *content) {
    return world.orders[number_in(content->properties.message_id)];
}

rmqr_content *clone_but_body(rmqr_content parts) {
    size_t size = parts.body.len;
    parts.body.len = 0;
    rmqr_content *clone = rmqr_content_clone(&parts);
    if (clone)
        clone->body = (amqp_bytes_t){size, zeros};
    return clone;
}

static void publish(void *argument) {
    order *made = argument;
    char id[16];
    (void)snprintf(id, sizeof id, "%d", made->id);
    rmqr_content parts = {
        .properties = {._flags = AMQP_BASIC_MESSAGE_ID_FLAG, .message_id = amqp_cstring_bytes(id)},
        .body = {.len = made->size}};
    char expiration[24];
    if (made->expiration_ms) {
        (void)snprintf(expiration, sizeof expiration, "%" PRId64, made->expiration_ms);
        parts.properties._flags |= AMQP_BASIC_EXPIRATION_FLAG;
        parts.properties.expiration = amqp_cstring_bytes(expiration);
    }
    char key[16];
    if (made->key) {
        (void)snprintf(key, sizeof key, "%d", made->key);
        parts.properties._flags |= AMQP_BASIC_CORRELATION_ID_FLAG;
        parts.properties.correlation_id = amqp_cstring_bytes(key);
    }
    world.unfinished--;
    queue_store(made->service->queues, hold(clone_but_body(parts)));
}

order *produce(order like, int64_t delay_ms) {
    order *made = allocate(sizeof *made);
    *made = like;
    made->id = world.order_count;
    world.orders[world.order_count++] = made;
    world.unfinished++;
    after(delay_ms, publish, made);
    return made;
}

void produce_many(int count, order like) {
    for (int i = 0; i < count; i++)
        produce(like, 0);
}

static void count_copy(const rmqr_content *content) {
    order *copied = order_of(content);
    require(content->properties.delivery_mode == AMQP_DELIVERY_PERSISTENT &&
                content->body.len == copied->size,
            "a copy of order %d is transient, or has another body", copied->id);
    require(copied->failures > 0 || copied->redeliveries > 0,
            "order %d was copied, although it had never failed or been redelivered", copied->id);
    copied->copies++;
    world.copies++;
}

void ledger_stored(const queue *target, const rmqr_content *content) {
    if (target->index != RMQR_MAIN_QUEUE)
        count_copy(content);
    world.suspects += target->index == rmqr_suspect_queue(&target->service->config);
    require(++order_of(content)->stored <= MOST_DUPLICATES, "order %d keeps multiplying",
            order_of(content)->id);
    world.most_stored = (int)rmqr_max(world.most_stored, order_of(content)->stored);
    world.unfinished++;
}

static bool is_done(const order *one) {
    return one->discards > 0 ||
           (one->successes > 0 && one->follow_ups_stored == (1U << one->follow_ups) - 1);
}

void ledger_removed(const rmqr_content *content, const char *how) {
    order *one = order_of(content);
    one->stored--;
    world.unfinished--;
    require(one->stored > 0 || one->dead > 0 || is_done(one) || one->nature == UNDELIVERABLE ||
                one->deleted,
            "order %d is lost: it was %s, with %s", one->id, how,
            one->successes ? "a follow-up missing" : "no success and no copy");
}

void ledger_delivered(item *delivered, const struct process *to) {
    order *one = order_of(delivered->content);
    if (!one->first_delivered_at_ms)
        one->first_delivered_at_ms = world.now_ms;
    if (delivered->holder && delivered->holder != to)
        delivered->unaccounted = true;
    /* A single active consumer cannot tell where a dead process's redeliveries end. */
    queue *from = delivered->queue;
    if (from->service->traits.single_active && from->follows_a_death && delivered->redelivered)
        delivered->unaccounted = true;
    from->follows_a_death = delivered->unaccounted;
    if (delivered->holder == to)
        return;
    delivered->holder = to;
    delivered->turns_before = one->turns;
}

void ledger_redelivered(item *marked, bool held) {
    marked->redelivered = true;
    marked->unaccounted |= !held;
    order_of(marked->content)->redeliveries++;
}

bool ledger_has_run(const item *held) {
    return order_of(held->content)->turns > held->turns_before;
}

/*
 * A message that was acked without a run has been replaced by a copy, which takes evidence: it may
 * have been in a process that died, or its queue has counted a delivery towards a limit. A process
 * that lost its own channel knows better. But it cannot tell a redelivery from an identical twin
 * that it held, so it may ack one for the other's run, or for the other's copy.
 */
static void require_evidence(const item *acked) {
    const order *one = order_of(acked->content);
    bool was_duplicated = one->copies > one->acks;
    bool taken_for_twin = acked->redelivered && (one->turns > 0 || was_duplicated);
    require(ledger_has_run(acked) || acked->unaccounted || acked->returns > 0 || taken_for_twin,
            "order %d was replaced by a copy without a run, and with no evidence against it",
            one->id);
}

void ledger_acked(const item *acked) {
    order *one = order_of(acked->content);
    ledger_removed(acked->content, "acked");
    require(++one->acks <= one->successes + one->discards + one->copies,
            "order %d is lost but for a duplicate: it has more acks than successes and copies",
            one->id);
    require_evidence(acked);
}

void ledger_reached_limit(const rmqr_content *content) {
    order *one = order_of(content);
    const rmqr_queue_traits *traits = &one->service->traits;
    trace("order %d passes the delivery limit", one->id);
    one->dead += traits->dead_letters;
    ledger_removed(content, "deleted at the delivery limit");
    require(traits->delivery_limit < USUAL_DELIVERY_LIMIT || one->nature == UNDELIVERABLE ||
                one->nature == CRASHING || is_done(one),
            "order %d did no harm, and reached the delivery limit", one->id);
}

static bool is_text(amqp_bytes_t bytes, const char *text) {
    return rmqr_bytes_equal(bytes, amqp_cstring_bytes(text));
}

/* A follow-up's priority is its number, and its type says how the run that emitted it ended. */
static unsigned bit_of(const rmqr_content *follow_up) {
    return 1U << follow_up->properties.priority;
}

void ledger_follow_up(const rmqr_content *content) {
    order *one = order_of(content);
    require(is_text(content->properties.type, "succeeded"),
            "a follow-up of order %d was sent, although that run failed", one->id);
    one->follow_ups_stored |= bit_of(content);
}

void ledger_follow_up_returned(const rmqr_content *content) {
    order_of(content)->follow_up_returned = true;
}

static void store_unroutable(const rmqr_content *letter) {
    order *one = order_of(letter);
    require(one->follow_up_returned || one->route == NO_EXCHANGE,
            "a follow-up of order %d was called unroutable, but none was returned", one->id);
    ledger_follow_up(letter);
    one->unroutable++;
}

/* Its next retry may be what is too late. */
static bool has_expired(const order *one) {
    const rmqr_lanes *lanes = &one->service->config.lanes;
    int64_t longest_delay_ms = one->failures > 0 ? lanes->ttl_ms[lanes->count - 1] : 0;
    return one->expiration_ms &&
           world.now_ms + longest_delay_ms >= one->first_delivered_at_ms + one->expiration_ms;
}

static bool may_be_blamed(const order *one) {
    return one->nature == CRASHING || one->interrupted_alone >= 2;
}

/* On an ordered queue, one more run may be too much for the consumer timeout. */
static bool is_exhausted(const order *one) {
    const rmqr_options *options = &one->service->config.options;
    return one->failures > options->policy.retries ||
           (rmqr_is_ordered(options) &&
            (one->failures + 1) * one->run_ms > options->consumer_timeout_ms);
}

void ledger_dead_letter(const rmqr_content *content) {
    order *one = order_of(content);
    amqp_bytes_t class = amqp_empty_bytes;
    rmqr_field_text(rmqr_table_find(&content->properties.headers, "x-failure-class"), &class);
    one->dead_at_ms = world.now_ms;
    require(!(content->properties._flags & AMQP_BASIC_EXPIRATION_FLAG),
            "order %d is lost: its dead letter would expire", one->id);
    if (is_text(class, "unroutable")) {
        store_unroutable(content);
        return;
    }
    count_copy(content);
    one->dead++;
    bool deserved = is_text(class, "poison")      ? one->nature == POISON
                    : is_text(class, "exhausted") ? is_exhausted(one)
                    : is_text(class, "expired")   ? has_expired(one)
                    : is_text(class, "crash")     ? may_be_blamed(one)
                                                  : false;
    require(deserved, "order %d was dead-lettered as '%.*s' after %d runs and %d failures", one->id,
            RMQR_BYTES_ARGS(class), one->runs, one->failures);
}

void ledger_interrupted_alone(const rmqr_content *content) {
    order_of(content)->interrupted_alone++;
}

static bool is_finished(void) { return world.unfinished == 0; }

void require_finished(int64_t limit_ms) {
    if (run_until(is_finished, limit_ms))
        return;
    int first = 0;
    while (first < world.order_count - 1 && world.orders[first]->stored == 0)
        first++;
    require(false, "a stall: %d messages are left after %" PRId64 " s, such as order %d (%d runs)",
            world.unfinished, limit_ms / SECOND, first, world.orders[first]->runs);
}

void require_only_dead(nature guilty) {
    for (int i = 0; i < world.order_count; i++) {
        const order *one = world.orders[i];
        require(guilty != GOOD && one->nature == guilty ? one->dead > 0
                                                        : one->dead == 0 && one->successes > 0,
                "order %d has %d successes and %d dead letters", i, one->successes, one->dead);
    }
}

void require_undisturbed(void) {
    for (int i = 0; i < world.order_count; i++) {
        const order *one = world.orders[i];
        /* When a fleet pauses at once, a message can pass a low limit before any worker sees it. */
        int64_t limit = one->service->traits.delivery_limit;
        int runs = limit >= 0 && one->caught > limit && one->dead > 0 ? 0 : 1;
        require(one->copies <= one->worn && one->runs == runs,
                "healthy order %d was copied %d times and ran %d times", i, one->copies, one->runs);
    }
}

void require_in_order(void) {
    require(world.overtakings <= world.may_fall_behind, "%d orders ran after a later one",
            world.overtakings);
}
