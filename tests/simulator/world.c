#include "simulator/world.h"

#include "support/fail.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* More than any honest run has at one instant. */
#define MOST_EVENTS_AT_ONCE 200000

struct world world;

typedef struct {
    int64_t at_ms;
    uint64_t number;
    void (*happen)(void *);
    void *argument;
} event;

/* A binary heap, with the next event first. */
static event agenda[1 << 18];
static size_t pending;
static uint64_t events_made;

typedef struct block {
    struct block *next;
    rmqr_content *content;
    max_align_t bytes[];
} block;
static block *blocks;

void world_begin(uint64_t seed) {
    /* The core takes a time of 0 for long ago, as it is on a real clock. */
    world = (struct world){.now_ms = 1000 * SECOND, .dice = {seed}, .tracing = world.tracing};
    world.latency_ms = between(1, 4);
    rmqr_list_init(&world.connections);
    pending = 0;
}

void world_end(void) {
    for (block *next; blocks; blocks = next) {
        next = blocks->next;
        rmqr_content_release(blocks->content);
        free(blocks);
    }
}

void *allocate(size_t size) {
    block *added = must_alloc(sizeof *added + size);
    added->next = blocks;
    blocks = added;
    return added->bytes;
}

rmqr_content *hold(rmqr_content *content) {
    allocate(0);
    return blocks->content = content;
}

int64_t between(int64_t least, int64_t most) {
    return least + (int64_t)(rmqr_random_next(&world.dice) % (uint64_t)(most - least + 1));
}

static bool is_before(const event *one, const event *other) {
    return one->at_ms != other->at_ms ? one->at_ms < other->at_ms : one->number < other->number;
}

void after(int64_t delay_ms, void (*happen)(void *), void *argument) {
    if (!require(pending < sizeof agenda / sizeof *agenda, "too many events are pending"))
        return;
    event added = {world.now_ms + rmqr_max(0, delay_ms), events_made++, happen, argument};
    size_t place = pending++;
    for (; place > 0 && is_before(&added, &agenda[(place - 1) / 2]); place = (place - 1) / 2)
        agenda[place] = agenda[(place - 1) / 2];
    agenda[place] = added;
}

static event take_next(void) {
    event next = agenda[0];
    event last = agenda[--pending];
    size_t place = 0;
    for (size_t child; (child = 2 * place + 1) < pending; place = child) {
        child += child + 1 < pending && is_before(&agenda[child + 1], &agenda[child]);
        if (!is_before(&agenda[child], &last))
            break;
        agenda[place] = agenda[child];
    }
    agenda[place] = last;
    return next;
}

bool run_until(bool (*done)(void), int64_t limit_ms) {
    int64_t end_ms = world.now_ms + limit_ms;
    for (int at_once = 0; !world.failed && pending > 0 && agenda[0].at_ms <= end_ms;) {
        if (done && done())
            return true;
        event next = take_next();
        at_once = next.at_ms == world.now_ms ? at_once + 1 : 0;
        require(at_once < MOST_EVENTS_AT_ONCE, "something spins while no time passes");
        world.now_ms = next.at_ms;
        next.happen(next.argument);
    }
    if (done && done())
        return true;
    world.now_ms = end_ms;
    return false;
}

void run_for(int64_t duration_ms) { run_until(NULL, duration_ms); }

void trace(const char *format, ...) {
    if (!world.tracing || world.failed)
        return;
    va_list values;
    va_start(values, format);
    printf("%4" PRId64 ".%03" PRId64 "  ", world.now_ms / SECOND - 1000, world.now_ms % SECOND);
    vprintf(format, values);
    putchar('\n');
    va_end(values);
}

bool require(bool condition, const char *format, ...) {
    if (condition || world.failed)
        return condition;
    va_list values;
    va_start(values, format);
    (void)vsnprintf(world.failure, sizeof world.failure, format, values);
    va_end(values);
    world.failed = true;
    return false;
}
