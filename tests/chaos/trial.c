#include "chaos/trial.h"

#include "support/broker.h"
#include "support/received.h"
#include "support/wait.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BUSY_BACKLOG = 100,
    /* Room for the messages that flow until each kind of fault has struck. */
    SPARE_BURSTS = 4000,
    /* A quorum queue's figures in rabbitmqctl are up to 5 s old. */
    FIGURES_AGE_MS = 6000,
    LOOK_EVERY_MS = 2000
};

chaos_service *trial_start(const chaos_trial *trial, const char *program,
                           const char *const urls[MOST_NODES]) {
    test_name path = format_name("%s/%s", trial->site->folder, program);
    return service_start(ARGS(path.text, trial->ledger_path.text, urls[0], urls[1], urls[2]));
}

chaos_trial trial_begin(const trial_site *site, const char *queue, const chaos_pace *pace) {
    chaos_trial trial = {.site = site,
                         .ledger_path = format_name("%s/%s.ledger", site->folder, queue),
                         .started_ms = now_ms()};
    trial.ledger = ledger_create(trial.ledger_path.text, queue, site->seed, pace,
                                 site->messages + SPARE_BURSTS * pace->burst);
    const char *urls[MOST_NODES] = {NULL};
    for (int node = 1; node <= site->nodes; node++)
        urls[node - 1] = broker_node_url(node);
    trial.publisher = trial_start(&trial, "publisher", urls);
    if (pace->mended_per_mille > 0)
        trial.replayer = trial_start(&trial, "operator", urls);
    return trial;
}

bool await_rise(const atomic_int *counter, int from, int rise) {
    const int64_t deadline_ms = now_ms() + PATIENCE_MS;
    while (*counter < from + rise && now_ms() < deadline_ms)
        sleep_ms(5);
    return *counter >= from + rise;
}

bool trial_await_traffic(const chaos_trial *trial) {
    const chaos_ledger *ledger = trial->ledger;
    const int enough = ledger->seen + ledger->pace.messages_between_faults;
    for (int left = ledger->pace.messages_between_faults; left > 0; left -= BUSY_BACKLOG)
        if (!await_rise(&ledger->seen, enough - left, BUSY_BACKLOG))
            return false;
    if (!await_rise(&ledger->confirmed, ledger->confirmed, 1))
        return false;
    /* Consumers that keep up have work in hand only while a burst arrives. */
    return await_rise(&ledger->sent, ledger->sent, 1) &&
           await_rise(&ledger->seen, ledger->seen, BUSY_BACKLOG / 2);
}

static bool is_follow_up(received *letter) {
    return table_find(letter->headers, "x-failure-class") &&
           strcmp(received_text(letter, "x-failure-class"), "unroutable") == 0;
}

static void enter_dead_letters(chaos_ledger *ledger, test_client *client, const char *dlq) {
    for (received *letter; (letter = client_try_get(client, dlq)); received_free(letter)) {
        ledger_entry *entry = &ledger->entries[ledger_number(ledger, letter->body)];
        if (is_follow_up(letter)) {
            entry->follow_ups++;
            ledger->dead_follow_ups++;
        } else {
            entry->dead_letters++;
        }
        if (entry->kind != MENDED && table_find(letter->headers, "x-replay-count"))
            ledger->replayed_unasked++;
    }
}

/* Unless a consumer on trial takes them. */
static void enter_follow_ups(chaos_ledger *ledger, test_client *client) {
    const char *queue = ledger->follow_up_queue.text;
    if (client_consumers(client, queue) != 0)
        return;
    for (received *next; (next = client_try_get(client, queue)); received_free(next))
        ledger->entries[ledger_number(ledger, next->body)].follow_ups++;
}

/*
 * Whether the trial's queues, but for its DLQ, hold nothing. A passive declare would miss messages
 * that are unacked, and those that a retry queue has yet to hand over.
 */
static bool queues_are_empty(const char *queue, const char *dlq, bool explain) {
    char *table = broker_ctl_output(ARGS("list_queues", "--no-table-headers", "name", "messages"));
    int listed = 0;
    int holding = 0;
    for (char *rest = table, *line; (line = strsep(&rest, "\n"));) {
        const char *name = strsep(&line, "\t");
        if (!line || strncmp(name, queue, strlen(queue)) != 0 || strcmp(name, dlq) == 0)
            continue;
        listed++;
        holding += strcmp(line, "0") != 0;
        if (explain)
            printf("  %s holds '%s'\n", name, line);
    }
    free(table);
    return listed > 0 && holding == 0;
}

static int replays_done(const chaos_trial *trial) {
    return trial->replayer ? service_ends(trial->replayer, 0) : 0;
}

/* The first of two replays may have begun during a fault. */
static bool next_two_replays_fail(const chaos_trial *trial) {
    const int done = replays_done(trial);
    const int ended = service_ends(trial->replayer, ANY_STATUS);
    const int64_t deadline_ms = now_ms() + trial->ledger->pace.drain_limit_ms;
    while (service_ends(trial->replayer, ANY_STATUS) < ended + 2 && replays_done(trial) == done &&
           now_ms() < deadline_ms)
        sleep_ms(100);
    return replays_done(trial) == done;
}

static int leader_of(const char *queue) {
    char *table = broker_ctl_output(ARGS("list_queues", "name", "leader"));
    const test_name start = format_name("\n%s\trabbit", queue);
    const char *row = strstr(table, start.text);
    if (!row)
        fail_test("%s has no leader", queue);
    const int node = (int)strtol(row + strlen(start.text), NULL, 10);
    free(table);
    return node;
}

/* What the runbook asks of an operator whose replay's node has failed. */
static void free_hidden_letters(const chaos_trial *trial, const char *dlq) {
    if (trial->site->nodes == 1 || !trial->replayer || !next_two_replays_fail(trial))
        return;
    test_client *client = client_connect(NULL);
    const int64_t consumers = client_consumers(client, dlq);
    client_close(client);
    if (consumers <= 0)
        return;
    printf("  A failed node has left consumers on %s, so its leader is restarted\n", dlq);
    const int leader = leader_of(dlq);
    broker_stop(leader);
    broker_start(leader);
}

bool trial_drain(chaos_trial *trial) {
    chaos_ledger *ledger = trial->ledger;
    ledger->publishing = false;
    service_stop(trial->publisher, 0);
    service_free(trial->publisher);
    trial->publisher = NULL;

    test_name dlq = format_name("%s.dlq", ledger->queue.text);
    free_hidden_letters(trial, dlq.text);
    test_client *client = client_connect(NULL);
    const int64_t deadline_ms = now_ms() + ledger->pace.drain_limit_ms;
    int64_t last_run_ms = now_ms();
    int64_t look_at_ms = 0;
    /* The first of two replays may have begun before the last handler ran. */
    const int replays_needed = trial->replayer ? 2 : 0;
    int replays_before = replays_done(trial);
    bool drained = false;
    for (int runs = ledger->runs; !drained && now_ms() < deadline_ms; sleep_ms(100)) {
        enter_follow_ups(ledger, client);
        if (runs != ledger->runs) {
            runs = ledger->runs;
            last_run_ms = now_ms();
            replays_before = replays_done(trial);
        } else if (now_ms() >= last_run_ms + FIGURES_AGE_MS && now_ms() >= look_at_ms &&
                   replays_done(trial) >= replays_before + replays_needed) {
            drained = queues_are_empty(ledger->queue.text, dlq.text, false) && runs == ledger->runs;
            look_at_ms = now_ms() + LOOK_EVERY_MS;
        }
    }
    if (!drained)
        queues_are_empty(ledger->queue.text, dlq.text, true);
    if (trial->replayer) {
        service_stop(trial->replayer, 0);
        service_free(trial->replayer);
    }
    enter_dead_letters(ledger, client, dlq.text);
    client_close(client);
    return drained;
}
