/*
 * usage: chaos FOLDER chaos|soak SEED MESSAGES 'QUEUE_TYPE...' WORKER...
 *
 * Runs under with-broker. Puts the workers through faults on each type of main queue, and then a
 * careless consumer, to show that the ledger does notice a loss and disorder. FOLDER holds the
 * programs, and takes the logs.
 */
#include "chaos/faults.h"

#include "support/broker.h"
#include "support/client.h"
#include "support/wait.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_MESSAGES = 100000000, EXAMPLES = 20, FIRST_WORKER_ARG = 6 };
enum { CONTROL_MESSAGES = 1000, STRANDED_COPIES = 30 };

static const char control_queue[] = "control";

static bool require(bool condition, const char *failure) {
    if (!condition)
        printf("FAILED: %s\n", failure);
    return condition;
}

static void declare(const char *queue, queue_type type) {
    test_client *client = client_connect(NULL);
    client_declare(client, queue, type, amqp_empty_table);
    client_close(client);
}

static bool any_emits(char *const programs[]) {
    for (int i = 0; programs[i]; i++)
        if (!strstr(programs[i], "worker"))
            return true;
    return false;
}

/* While a classic queue's node is down, RabbitMQ 3 answers as it does for a missing binding. */
static bool loses_routes(const trial_site *site, const char *type) {
    return site->nodes > 1 && strcmp(type, "classic") == 0 && broker_major_version() < 4;
}

/* The queue is named after its type. A worker creates a quorum one, and own-loop waits for that. */
static bool workers_lose_nothing(const trial_site *site, const char *type, char *const programs[]) {
    static char *const active_and_standby[] = {"ordered-worker", "ordered-worker", NULL};
    const bool ordered = strcmp(type, "ordered") == 0;
    if (ordered)
        programs = active_and_standby;
    else if (strcmp(type, "classic") == 0)
        declare(type, QUEUE_CLASSIC);
    else if (strcmp(type, "quorum") != 0)
        fail_test("a queue type is quorum, classic or ordered, not '%s'", type);
    printf("The %s queue\n", type);
    chaos_trial trial = trial_begin(site, type, site->pace);
    declare(trial.ledger->follow_up_queue.text,
            strcmp(type, "classic") == 0 ? QUEUE_CLASSIC : QUEUE_QUORUM);
    fault_dealer dealer;
    faults_begin(&dealer, &trial, programs);
    bool dealt = faults_deal(&dealer);
    bool drained = trial_drain(&trial);
    bool sound = faults_end(&dealer);

    printf("The workers, after %lld s\n", (long long)(now_ms() - trial.started_ms) / 1000);
    ledger_print(trial.ledger, EXAMPLES);
    ledger_verdict verdict = ledger_judge(trial.ledger);
    bool passed = require(dealt, "time ran out before all the messages and faults were dealt");
    passed &= require(trial.ledger->crashes > 0, "no crashing message reached a handler");
    passed &= require(drained, "the queues did not drain");
    passed &= require(sound, "a worker died of something that was not injected");
    passed &= require(verdict.lost == 0, "messages were lost");
    passed &= require(verdict.wrongly_dead == 0, "good, flaky or mended messages are in the DLQ");
    passed &= require(trial.ledger->replayed_unasked == 0, "a replay ignored its filter");
    passed &=
        require(!ordered || verdict.out_of_order == 0, "messages were overtaken in their key");
    passed &= require(verdict.follow_ups_owed > 0 || !any_emits(programs), "nothing was emitted");
    passed &= require(verdict.follow_ups_lost == 0, "follow-ups were lost");
    passed &= require(trial.ledger->dead_follow_ups == 0 || loses_routes(site, type),
                      "follow-ups are in the DLQ");
    passed &= require(verdict.follow_ups_unearned == 0, "a failure's follow-up was sent");
    return passed;
}

/*
 * The node dies while retries wait in the classic queue, which usually loses them. The silent
 * network just before makes a loss certain: copies that never arrived have been acked.
 */
static bool control_is_caught(const trial_site *site) {
    test_proxy *proxy = proxy_start(broker_node_port(1));
    if (!proxy)
        fail_test("cannot start a proxy");
    chaos_pace pace = *pace_named("chaos");
    pace.crash_every = 0;
    pace.mended_per_mille = 0;
    chaos_trial trial = trial_begin(site, control_queue, &pace);
    const chaos_ledger *ledger = trial.ledger;
    bool scripted = await_rise(&ledger->confirmed, 0, CONTROL_MESSAGES);
    trial.ledger->publishing = false;
    test_name via_proxy = broker_url_via(proxy_port(proxy));
    chaos_service *careless =
        trial_start(&trial, "careless", (const char *[MOST_NODES]){broker_url(), via_proxy.text});

    scripted &= await_rise(&ledger->failures, 0, STRANDED_COPIES);
    proxy_stall(proxy);
    scripted &= await_rise(&ledger->failures, ledger->failures, STRANDED_COPIES);
    broker_kill(1);
    proxy_cut(proxy);
    proxy_resume(proxy);
    broker_start(1);
    bool drained = trial_drain(&trial);
    service_stop(careless, SIGKILL);
    service_free(careless);
    proxy_free(proxy);

    printf("The control (no confirms, a classic retry queue), after a stall and a node killed\n");
    ledger_print(ledger, 0);
    return require(scripted && drained, "the control did not run to its end") &&
           require(ledger_judge(ledger).lost > 0, "the control was not caught losing messages") &&
           require(ledger_judge(ledger).out_of_order > 0,
                   "the control was not caught out of order");
}

static int whole_number(const char *name, const char *text, int least, int most) {
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < least || value > most)
        fail_test("%s must be a whole number from %d to %d", name, least, most);
    return (int)value;
}

int main(int argc, char **argv) {
    const int workers = argc - FIRST_WORKER_ARG;
    const chaos_pace *pace = workers > 0 ? pace_named(argv[2]) : NULL;
    if (!pace || workers > MOST_WORKERS || !*argv[5])
        fail_test("usage: chaos FOLDER chaos|soak SEED MESSAGES 'QUEUE_TYPE...' WORKER..., with at "
                  "most %d workers",
                  MOST_WORKERS);
    setvbuf(stdout, NULL, _IOLBF, 0);
    const trial_site site = {
        .folder = argv[1],
        .seed = (unsigned)whole_number("SEED", argv[3], 0, INT_MAX),
        .pace = pace,
        .messages = whole_number("MESSAGES", argv[4], pace->crash_every, MOST_MESSAGES),
        .nodes = getenv("RMQRETRY_URL_3") ? MOST_NODES : 1};
    printf("Seed %u, at least %d messages, RabbitMQ %s on %s, and these consumers if unordered:",
           site.seed, site.messages, must_getenv("RMQRETRY_BROKER_VERSION"),
           site.nodes == 1 ? "one node" : "three nodes");
    for (int i = FIRST_WORKER_ARG; i < argc; i++)
        printf(" %s%s", argv[i], i + 1 < argc ? "" : "\n");

    /*
     * Long before their trial. A quorum queue whose only node is killed in its first second comes
     * back empty and without a leader, and then answers nothing.
     */
    declare(control_queue, QUEUE_QUORUM);
    declare(format_name("%s.dlq", control_queue).text, QUEUE_QUORUM);

    bool passed = true;
    for (char *rest = argv[5], *type; (type = strsep(&rest, " "));)
        passed &= workers_lose_nothing(&site, type, argv + FIRST_WORKER_ARG);
    passed &= control_is_caught(&site);
    return passed ? 0 : 1;
}
