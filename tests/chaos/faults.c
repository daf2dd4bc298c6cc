#include "chaos/faults.h"

#include "support/broker.h"
#include "support/wait.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sysexits.h>

enum {
    /* A quorum queue that is killed just after its declare comes back empty and without a leader.
     */
    QUEUE_SETTLING_MS = 4000,
    MOST_HOLD_MS = 1500
};

static int draw(fault_dealer *dealer, int choices) { return rand_r(&dealer->random) % choices; }

static chaos_worker *any_worker(fault_dealer *dealer) {
    return &dealer->workers[draw(dealer, WORKERS)];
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
    const int64_t deadline_ms = now_ms() + PATIENCE_MS;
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

static const struct {
    const char *name;
    bool (*inject)(fault_dealer *dealer); /* true if it took effect */
    int per_round;
    bool needs_cluster;
} faults[FAULT_KINDS] = {
    {"worker killed", kill_worker, 4, false},     {"worker stopped", stop_worker, 1, false},
    {"connections cut", cut, 3, false},           {"network stalled", stall, 1, false},
    {"replies stalled", stall_replies, 1, false}, {"memory alarm and kill", raise_alarm, 1, false},
    {"node killed", kill_node, 1, false},         {"node stopped", stop_node, 1, true},
    {"all nodes killed", kill_cluster, 1, true},
};

static int per_round(const fault_dealer *dealer, int kind) {
    return faults[kind].needs_cluster && dealer->trial->site->nodes == 1 ? 0
                                                                         : faults[kind].per_round;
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
    for (int w = 0; w < WORKERS; w++) {
        chaos_worker *worker = &dealer->workers[w];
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

bool faults_deal(fault_dealer *dealer, int messages, int64_t limit_ms) {
    const chaos_trial *trial = dealer->trial;
    int left[FAULT_KINDS] = {0};
    if (!await_rise(&trial->ledger->seen, 0, 1))
        return false;
    sleep_ms(QUEUE_SETTLING_MS);
    while (trial->ledger->confirmed < messages || !each_kind_struck(dealer)) {
        if (now_ms() > trial->started_ms + limit_ms)
            return false;
        if (!trial_await_traffic(trial))
            continue;
        int kind = next_fault(dealer, left);
        printf("  %5.1f s  %6d confirmed  %s\n", (double)(now_ms() - trial->started_ms) / 1000,
               trial->ledger->confirmed, faults[kind].name);
        if (faults[kind].inject(dealer))
            dealer->injected[kind]++;
        else
            printf("           (no effect seen, so not counted)\n");
    }
    return true;
}

bool faults_end(fault_dealer *dealer) {
    static const int expected[] = {EX_OK, EX_TEMPFAIL, 128 + SIGKILL, 128 + SIGTERM};
    int unexplained = 0;
    int aborts = 0;
    for (int w = 0; w < WORKERS; w++) {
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

    printf("Faults injected\n");
    for (int kind = 0; kind < FAULT_KINDS; kind++)
        if (per_round(dealer, kind) > 0)
            printf("  %-22s  %d\n", faults[kind].name, dealer->injected[kind]);
    printf("  %-22s  %d\n", "handler crashed", crashes);
    return unexplained == 0;
}
