/* The handler threads of a process. Each run does what its order's nature says. */
#include "simulator/process.h"

#include "simulator/ledger.h"
#include "simulator/order.h"

#include <inttypes.h>

/* How long the worker's loop may take to notice a thread's news. */
#define LINGER_MS 2

typedef struct {
    rmqr_list node;
    engine *engine;
    rmqr_message *message;
    order *order;
    int64_t began_ms;
    bool on_thread, kept, batched;
} run;

static void begin(run *self);

static int code_of(const order *one) {
    if (one->nature == POISON)
        return CODE_POISON;
    if (one->nature == UNWANTED)
        return CODE_UNWANTED;
    if (one->nature == RATE_LIMITED && one->runs <= one->bad_runs)
        return CODE_RATE_LIMITED;
    return one->nature == FAILING || one->nature == UNSENDABLE ||
                   (one->nature == FLAKY && one->runs <= one->bad_runs) ||
                   world.now_ms < one->service->outage_until_ms
               ? CODE_TRANSIENT
               : 0;
}

static void emit(const run *self, bool succeeds) {
    static const char body[8];
    amqp_basic_properties_t properties = {
        ._flags = AMQP_BASIC_MESSAGE_ID_FLAG | AMQP_BASIC_TYPE_FLAG | AMQP_BASIC_PRIORITY_FLAG,
        .message_id = rmqr_message_properties(self->message)->message_id,
        .type = amqp_cstring_bytes(succeeds ? "succeeded" : "failed")};
    for (; properties.priority < self->order->follow_ups; properties.priority++)
        rmqr_emit(self->message, self->order->route == NO_EXCHANGE ? "missing" : "", "follow-ups",
                  &properties, (amqp_bytes_t){sizeof body, (void *)body});
    if (self->order->nature == UNSENDABLE)
        rmqr_emit(self->message, "", "follow-ups", &properties, (amqp_bytes_t){.len = 1});
}

static void move_on(run *self) {
    process *owner = self->engine->process;
    if (!self->on_thread && !self->kept)
        rmqr_list_remove(&self->node);
    wake(&owner->loop, world.now_ms + (owner->core.own_loop ? 0 : between(0, LINGER_MS)));
}

static void leave_thread(void *argument) {
    run *self = argument;
    rmqr_core *core = &self->engine->process->core;
    if (self->engine->process->ended)
        return;
    core->now_ms = world.now_ms;
    self->on_thread = false;
    self->engine->busy_threads--;
    rmqr_core_returned(self->message);
    move_on(self);
    if (!core->own_loop)
        handlers_start(self->engine);
}

static void note_success(order *one) {
    if (one->successes++ > 0)
        return;
    one->succeeded_at_ms = world.now_ms;
    world.late_successes += one->id < one->service->last_succeeded;
    one->service->last_succeeded = (int)rmqr_max(one->service->last_succeeded, one->id);
}

static void end(void *argument) {
    run *self = argument;
    order *one = self->order;
    process *owner = self->engine->process;
    if (owner->ended)
        return;
    if (one->nature == CRASHING) {
        one->crashes++;
        process_kill(owner);
        return;
    }
    bool late = rmqr_message_time_left_ms(self->message) == 0;
    int code = code_of(one);
    trace("worker %d: order %d returns %d%s", owner->index, one->id, code, late ? ", late" : "");
    emit(self, code == 0 && !late);
    one->failures += code != 0 && !late;
    if (code == 0 && !late)
        note_success(one);
    one->discards += code == CODE_UNWANTED && !late;
    if (one->nature == UNSENDABLE)
        code = 0;
    owner->longest_run_ms = rmqr_max(owner->longest_run_ms, world.now_ms - self->began_ms);
    if (self->kept) {
        self->kept = false;
        owner->core.now_ms = world.now_ms;
        rmqr_message_finish(self->message, code);
        move_on(self);
        return;
    }
    if (!late)
        rmqr_judge(self->message, code);
    if (!late && rmqr_take_immediate_retry(self->message))
        begin(self);
    else
        leave_thread(self);
}

static void commit_if_due(void *argument) {
    engine *on = argument;
    if (on->process->ended ||
        (on->batched < on->service->batch_size && world.now_ms < on->commit_at_ms))
        return;
    on->service->largest_batch = (int)rmqr_max(on->service->largest_batch, on->batched);
    on->batched = 0;
    RMQR_EACH(node, &on->process->runs) {
        run *member = RMQR_ITEM(node, run, node);
        if (member->engine == on && member->batched) {
            member->batched = false;
            after(member->order->run_ms, end, member);
        }
    }
}

static void join_batch(run *self) {
    engine *on = self->engine;
    self->batched = true;
    if (on->batched++ == 0) {
        on->commit_at_ms = world.now_ms + on->service->batch_ms;
        after(on->service->batch_ms, commit_if_due, on);
    }
    commit_if_due(on);
}

/* Also one that has timed out, or whose channel has closed, is still at work on its key. */
static void require_key_free(const run *self) {
    RMQR_EACH(node, &self->engine->process->runs) {
        const run *other = RMQR_ITEM(node, run, node);
        require(other == self || !share_a_key(self->order, other->order),
                "orders %d and %d have the same key, and run at once", self->order->id,
                other->order->id);
    }
}

static void begin(run *self) {
    order *one = self->order;
    service *served = one->service;
    require_its_turn(one);
    require_key_free(self);
    world.runs++;
    if (one->runs == 0)
        one->first_run_at_ms = world.now_ms;
    one->last_run_at_ms = world.now_ms;
    world.overtakings += one->runs++ == 0 && one->id < served->last_started;
    served->last_started = (int)rmqr_max(served->last_started, one->id);
    int64_t run_ms = one->nature == SLOW && one->runs <= one->bad_runs ? one->slow_ms : one->run_ms;
    trace("worker %d: order %d runs for %" PRId64 " ms", self->engine->process->index, one->id,
          run_ms);
    one->failures += run_ms >= rmqr_message_time_left_ms(self->message);
    self->began_ms = world.now_ms;
    if (served->batch_size > 0)
        join_batch(self);
    else
        after(run_ms, end, self);
    if (served->keeps) {
        self->kept = rmqr_message_keep(self->message);
        after(between(0, 1), leave_thread, self);
    }
}

bool handlers_have_free_thread(const engine *on) {
    return on->busy_threads < on->inbox.options->threads +
                                  rmqr_min(on->inbox.capacity.late_handlers, RMQR_MAX_HUNG_THREADS);
}

void handlers_start(engine *on) {
    process *owner = on->process;
    for (rmqr_message *message;
         handlers_have_free_thread(on) && (message = rmqr_core_start(&on->inbox));) {
        run *self = allocate(sizeof *self);
        *self = (run){.engine = on,
                      .message = message,
                      .order = order_of(message->content),
                      .on_thread = true};
        rmqr_list_append(&owner->runs, &self->node);
        on->busy_threads++;
        on->excused_at_ms = world.now_ms;
        self->order->turns++;
        if (rmqr_judge_expired(message))
            after(0, leave_thread, self);
        else
            begin(self);
        wake(&owner->loop, world.now_ms + between(0, LINGER_MS));
    }
}

void handlers_abandon(process *self) {
    RMQR_EACH(node, &self->runs) {
        const run *left = RMQR_ITEM(node, run, node);
        if (left->on_thread)
            rmqr_core_returned(left->message);
        if (left->kept)
            rmqr_core_finished(left->message);
    }
}
