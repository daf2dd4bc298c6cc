#include "chaos/faults.h"

#include "support/broker.h"
#include "support/wait.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>

enum {
    /* A quorum queue that is killed just after its declare comes back empty and without a leader.
     */
    QUEUE_SETTLING_MS = 4000,
    MOST_HOLD_MS = 1500,
    MOST_REPLAY_MS = 500,
    LEAST_OUTAGE_MS = 10000,
    MOST_PARTITION_MS = 40000,
    MOST_FREEZE_MS = 80000,
    /* By default the other nodes give a silent one up after 45 to 75 s. */
    LEAST_TICK_TIMEOUT_MS = 40000
};

static int draw(fault_dealer *dealer, int choices) { return rand_r(&dealer->random) % choices; }

static chaos_worker *any_worker(fault_dealer *dealer) {
    return &dealer->workers[draw(dealer, dealer->worker_count)];
}

/* In turn, so that no queue's leader is spared. */
static int next_node(fault_dealer *dealer) {
    return dealer->last_node = dealer->last_node % dealer->trial->site->nodes + 1;
}

static void hold(fault_dealer *dealer) { sleep_ms(draw(dealer, MOST_HOLD_MS)); }

static bool kill_worker(fault_dealer *dealer) {
    return service_signal(any_worker(dealer)->service, SIGKILL);
}

static bool stop_worker(fault_dealer *dealer) {
    return service_signal(any_worker(dealer)->service, SIGTERM);
}

static bool kill_replay(fault_dealer *dealer) {
    chaos_service *replayer = dealer->trial->replayer;
    const atomic_int *begun = &dealer->trial->ledger->replays_begun;
    if (!await_rise(begun, *begun, 1))
        return false;
    const int ends = service_ends(replayer, ANY_STATUS);
    sleep_ms(draw(dealer, MOST_REPLAY_MS));
    return service_ends(replayer, ANY_STATUS) == ends && service_signal(replayer, SIGKILL);
}

static void each_proxy(chaos_worker *worker, void (*action)(test_proxy *)) {
    for (int i = 0; i < MOST_NODES && worker->proxies[i]; i++)
        action(worker->proxies[i]);
}

static int connections_made(const chaos_worker *worker) {
    int made = 0;
    for (int i = 0; i < MOST_NODES && worker->proxies[i]; i++)
        made += proxy_accepted(worker->proxies[i]);
    return made;
}

/* Lasts until the worker gives a connection up and dials again. A new process proves nothing. */
static bool upset_network(fault_dealer *dealer, void (*upset)(test_proxy *)) {
    chaos_worker *worker = any_worker(dealer);
    const int before = connections_made(worker);
    const int deaths = service_ends(worker->service, ANY_STATUS);
    const int64_t deadline_ms = now_ms() + dealer->trial->ledger->pace.notice_limit_ms;
    each_proxy(worker, upset);
    while (connections_made(worker) == before && now_ms() < deadline_ms)
        sleep_ms(10);
    bool noticed =
        connections_made(worker) > before && service_ends(worker->service, ANY_STATUS) == deaths;
    /* What a stall held back either arrives late or never. */
    if (draw(dealer, 2))
        each_proxy(worker, proxy_cut);
    each_proxy(worker, proxy_resume);
    return noticed;
}

static bool cut(fault_dealer *dealer) { return upset_network(dealer, proxy_cut); }

static bool stall(fault_dealer *dealer) { return upset_network(dealer, proxy_stall); }

static bool stall_replies(fault_dealer *dealer) {
    return upset_network(dealer, proxy_stall_replies);
}

/* The worker dies holding failures whose copies cannot be confirmed. */
static bool raise_alarm(fault_dealer *dealer) {
    const atomic_int *heard = &dealer->trial->ledger->alarms_heard;
    const int before = *heard;
    const int node = next_node(dealer);
    broker_memory_alarm(node, true);
    bool blocked = await_rise(heard, before, 1);
    bool killed = kill_worker(dealer);
    hold(dealer);
    broker_memory_alarm(node, false);
    return blocked && killed;
}

static bool restart(fault_dealer *dealer, void (*end)(int), int node) {
    end(node);
    hold(dealer);
    broker_start(node);
    return true;
}

static bool kill_node(fault_dealer *dealer) {
    return restart(dealer, broker_kill, next_node(dealer));
}

static bool stop_node(fault_dealer *dealer) {
    return restart(dealer, broker_stop, next_node(dealer));
}

static bool kill_cluster(fault_dealer *dealer) { return restart(dealer, broker_kill, ALL_NODES); }

static bool restart_in_turn(fault_dealer *dealer) {
    for (int node = 1; node <= MOST_NODES; node++)
        restart(dealer, broker_stop, node);
    return true;
}

static int outage_ms(fault_dealer *dealer, int most_ms) {
    return LEAST_OUTAGE_MS + draw(dealer, most_ms - LEAST_OUTAGE_MS);
}

static bool partition(fault_dealer *dealer) {
    const int node = next_node(dealer);
    broker_isolate(node, true);
    sleep_ms(outage_ms(dealer, MOST_PARTITION_MS));
    broker_isolate(node, false);
    return true;
}

/* A node that the others have given up can stay apart from them, and RabbitMQ's advice is a
 * restart. */
static bool freeze_node(fault_dealer *dealer) {
    const int node = next_node(dealer);
    const int frozen_ms = outage_ms(dealer, MOST_FREEZE_MS);
    broker_freeze(node, true);
    sleep_ms(frozen_ms);
    broker_freeze(node, false);
    if (frozen_ms < LEAST_TICK_TIMEOUT_MS)
        return true;
    sleep_ms(LEAST_OUTAGE_MS);
    return restart(dealer, broker_kill, node);
}

/* Classic queues live on node 1 alone, and nothing could save their messages from this. */
static bool lose_disk(fault_dealer *dealer) {
    const int node = next_node(dealer);
    const bool classic = strcmp(dealer->trial->ledger->queue.text, "classic") == 0;
    broker_replace_disk(classic && node == 1 ? 2 : node);
    return true;
}

static const struct {
    const char *name;
    bool (*inject)(fault_dealer *dealer); /* true if it took effect */
    int per_round;
    enum { ALWAYS, IN_CLUSTER, IN_SOAK } when;
} faults[FAULT_KINDS] = {
    {"worker killed", kill_worker, 4, ALWAYS},
    {"worker stopped", stop_worker, 1, ALWAYS},
    {"replay killed", kill_replay, 1, ALWAYS},
    {"connections cut", cut, 3, ALWAYS},
    {"network stalled", stall, 1, ALWAYS},
    {"replies stalled", stall_replies, 1, ALWAYS},
    {"memory alarm and kill", raise_alarm, 1, ALWAYS},
    {"node killed", kill_node, 1, ALWAYS},
    {"node stopped", stop_node, 1, IN_CLUSTER},
    {"all nodes killed", kill_cluster, 1, IN_CLUSTER},
    {"rolling restart", restart_in_turn, 1, IN_SOAK},
    {"partition", partition, 1, IN_SOAK},
    {"node frozen", freeze_node, 1, IN_SOAK},
    {"disk lost", lose_disk, 1, IN_SOAK},
};

static int per_round(const fault_dealer *dealer, int kind) {
    const trial_site *site = dealer->trial->site;
    const unsigned widest = site->nodes == 1             ? ALWAYS
                            : site->pace->cluster_faults ? IN_SOAK
                                                         : IN_CLUSTER;
    return faults[kind].when <= widest ? faults[kind].per_round : 0;
}

/* Takes one of the round's remaining faults, and begins a new round when there are none. */
static int next_fault(fault_dealer *dealer, int left[FAULT_KINDS]) {
    int total = 0;
    for (int kind = 0; kind < FAULT_KINDS; kind++)
        total += left[kind];
    for (int kind = total ? FAULT_KINDS : 0; kind < FAULT_KINDS; kind++)
        total += left[kind] = per_round(dealer, kind);
    int kind = 0;
    for (int place = draw(dealer, total); place >= left[kind]; kind++)
        place -= left[kind];
    left[kind]--;
    return kind;
}

static bool each_kind_struck(const fault_dealer *dealer) {
    for (int kind = 0; kind < FAULT_KINDS; kind++)
        if (per_round(dealer, kind) > 0 && dealer->injected[kind] == 0)
            return false;
    return true;
}

void faults_begin(fault_dealer *dealer, const chaos_trial *trial, char *const programs[]) {
    const int nodes = trial->site->nodes;
    *dealer = (fault_dealer){.trial = trial, .random = trial->site->seed};
    for (int w = 0; programs[w]; w++) {
        chaos_worker *worker = &dealer->workers[dealer->worker_count++];
        test_name urls = {""};
        for (int i = 0; i < nodes; i++) {
            if (!(worker->proxies[i] = proxy_start(broker_node_port((w + i) % nodes + 1))))
                fail_test("cannot start a proxy");
            urls = format_name("%s%s%s", urls.text, i ? " " : "",
                               broker_url_via(proxy_port(worker->proxies[i])).text);
        }
        worker->service = trial_start(trial, programs[w], (const char *[MOST_NODES]){urls.text});
    }
}

static void keep_longest(int64_t *longest_ms, int64_t ms) {
    *longest_ms = ms > *longest_ms ? ms : *longest_ms;
}

/* Lasts until a handler runs again, or until the deadline. */
static void strike(fault_dealer *dealer, int kind, int64_t deadline_ms) {
    chaos_ledger *ledger = dealer->trial->ledger;
    printf("  %6.1f s  %7d confirmed  %s\n", (double)(now_ms() - dealer->trial->started_ms) / 1000,
           ledger->confirmed, faults[kind].name);
    if (faults[kind].inject(dealer))
        dealer->injected[kind]++;
    else
        printf("           (no effect seen, so not counted)\n");
    const int64_t ended_ms = now_ms();
    for (const int runs = ledger->runs; ledger->runs == runs && now_ms() < deadline_ms;)
        sleep_ms(5);
    keep_longest(&dealer->pause_after_ms[kind], now_ms() - ended_ms);
}

bool faults_deal(fault_dealer *dealer) {
    const chaos_trial *trial = dealer->trial;
    chaos_ledger *ledger = trial->ledger;
    const int64_t deadline_ms = trial->started_ms + ledger->pace.faults_limit_ms;
    int left[FAULT_KINDS] = {0};
    if (!await_rise(&ledger->seen, 0, 1))
        return false;
    sleep_ms(QUEUE_SETTLING_MS);
    for (int kind = -1; now_ms() < deadline_ms;) {
        if (!trial_await_traffic(trial))
            continue;
        const int64_t pause_ms = atomic_exchange(&ledger->longest_pause_ms, 0);
        if (kind >= 0)
            keep_longest(&dealer->pause_ms[kind], pause_ms);
        if (ledger->confirmed >= trial->site->messages && each_kind_struck(dealer) &&
            ledger->crashes > 0)
            return true;
        kind = next_fault(dealer, left);
        strike(dealer, kind, deadline_ms);
    }
    return false;
}

bool faults_end(fault_dealer *dealer) {
    static const int expected[] = {EX_OK, EX_TEMPFAIL, 128 + SIGKILL, 128 + SIGTERM};
    int unexplained = 0;
    int aborts = 0;
    for (int w = 0; w < dealer->worker_count; w++) {
        chaos_service *service = dealer->workers[w].service;
        service_stop(service, SIGTERM);
        aborts += service_ends(service, 128 + SIGABRT);
        unexplained += service_ends(service, ANY_STATUS);
        for (size_t i = 0; i < sizeof expected / sizeof *expected; i++)
            unexplained -= service_ends(service, expected[i]);
        service_free(service);
        each_proxy(&dealer->workers[w], proxy_free);
    }
    const int crashes = dealer->trial->ledger->crashes;
    unexplained -= aborts < crashes ? aborts : crashes;

    printf("Faults injected, and the longest time without progress: in all, and after their end\n");
    for (int kind = 0; kind < FAULT_KINDS; kind++)
        if (per_round(dealer, kind) > 0)
            printf("  %-22s  %-4d %6.1f s %6.1f s\n", faults[kind].name, dealer->injected[kind],
                   (double)dealer->pause_ms[kind] / 1000,
                   (double)dealer->pause_after_ms[kind] / 1000);
    printf("  %-22s  %d\n", "handler crashed", crashes);
    return unexplained == 0;
}
