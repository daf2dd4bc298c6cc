#include "chaos/ledger.h"

#include "support/wait.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static const char *const kind_names[KINDS] = {"good", "flaky", "mended", "poison", "crashing"};

/* Creates the file if it is given a size. */
static chaos_ledger *map(const char *path, size_t new_size) {
    int fd = open(path, O_RDWR | O_CLOEXEC | (new_size ? O_CREAT | O_TRUNC : 0), 0644);
    if (fd < 0 || (new_size && ftruncate(fd, (off_t)new_size) != 0))
        fail_test("cannot open %s: %s", path, strerror(errno));
    size_t size = (size_t)lseek(fd, 0, SEEK_END);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        fail_test("cannot map %s: %s", path, strerror(errno));
    close(fd);
    return memory;
}

static message_kind kind_drawn(const chaos_pace *pace, int per_mille) {
    if (per_mille < pace->poison_per_mille)
        return POISON;
    per_mille -= pace->poison_per_mille;
    if (per_mille < pace->mended_per_mille)
        return MENDED;
    per_mille -= pace->mended_per_mille;
    return per_mille < pace->flaky_per_mille ? FLAKY : GOOD;
}

chaos_ledger *ledger_create(const char *path, const char *queue, unsigned seed,
                            const chaos_pace *pace, int capacity) {
    chaos_ledger *ledger =
        map(path, sizeof(chaos_ledger) + (size_t)capacity * sizeof(ledger_entry));
    ledger->queue = format_name("%s", queue);
    ledger->follow_up_queue = format_name("%s-next", queue);
    ledger->pace = *pace;
    ledger->capacity = capacity;
    ledger->publishing = true;
    unlink(format_name("%s.log", path).text);
    for (int number = 0; number < capacity; number++) {
        ledger_entry *entry = &ledger->entries[number];
        entry->kind = (uint8_t)kind_drawn(pace, rand_r(&seed) % 1000);
        if (entry->kind == FLAKY)
            entry->failures = (uint8_t)(1 + rand_r(&seed) % MOST_FLAKY_FAILURES);
        entry->work_ms = (uint8_t)(rand_r(&seed) % (pace->most_work_ms + 1));
    }
    const int every = pace->crash_every;
    for (int from = 0; every && from + every <= capacity; from += every)
        ledger->entries[from + rand_r(&seed) % every].kind = CRASHING;
    return ledger;
}

chaos_ledger *ledger_join(const char *path) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int log = open(format_name("%s.log", path).text, O_WRONLY | O_CREAT | O_APPEND, 0644);
    if (log < 0 || dup2(log, STDERR_FILENO) < 0)
        fail_test("cannot write %s.log: %s", path, strerror(errno));
    close(log);
    return map(path, 0);
}

int ledger_number(const chaos_ledger *ledger, amqp_bytes_t body) {
    test_name text = format_name("%.*s", (int)body.len, (const char *)body.bytes);
    long number = strtol(text.text, NULL, 10);
    if (number < 0 || number >= ledger->sent || !bytes_are(body, format_name("%ld", number).text))
        fail_test("nobody sent the body '%s'", text.text);
    return (int)number;
}

static void note_progress(chaos_ledger *ledger) {
    const int64_t now = now_ms();
    const int64_t before = atomic_exchange(&ledger->last_run_ms, now);
    if (before && now - before > ledger->longest_pause_ms)
        ledger->longest_pause_ms = now - before;
}

work_result ledger_work(chaos_ledger *ledger, amqp_bytes_t body) {
    ledger_entry *entry = &ledger->entries[ledger_number(ledger, body)];
    int run = ++entry->runs;
    ledger->seen += run == 1;
    ledger->runs++;
    note_progress(ledger);
    if (entry->work_ms)
        sleep_ms(entry->work_ms);
    if (entry->kind == CRASHING) {
        ledger->crashes++;
        prctl(PR_SET_DUMPABLE, 0);
        abort();
    }
    if (entry->kind == MENDED && run == 1)
        return WORK_NEEDS_MENDING;
    if (entry->kind == POISON || run <= entry->failures) {
        ledger->failures++;
        return entry->kind == POISON ? WORK_POISONED : WORK_FAILED;
    }
    int none = 0;
    atomic_compare_exchange_strong(&entry->first_success, &none, ++ledger->successes);
    entry->successes++;
    return WORK_DONE;
}

work_result ledger_work_and_emit(chaos_ledger *ledger, amqp_bytes_t body) {
    work_result result = ledger_work(ledger, body);
    if (result == WORK_DONE)
        ledger->entries[ledger_number(ledger, body)].emitting_successes++;
    return result;
}

/* If a consumer that emits nothing succeeded too, the ack may have been that one's. */
static bool owes_follow_up(const ledger_entry *entry) {
    return entry->successes > 0 && entry->emitting_successes == entry->successes;
}

static bool has_lost_follow_up(const ledger_entry *entry) {
    return entry->confirmed && owes_follow_up(entry) && entry->follow_ups == 0;
}

static bool has_unearned_follow_up(const ledger_entry *entry) {
    return entry->follow_ups > 0 && entry->emitting_successes == 0;
}

static bool is_lost(const ledger_entry *entry) {
    return entry->confirmed && entry->successes == 0 && entry->dead_letters == 0;
}

static bool is_wrongly_dead(const ledger_entry *entry) {
    return entry->kind != POISON && entry->kind != CRASHING && entry->dead_letters > 0;
}

static int beyond_one(int count) { return count > 1 ? count - 1 : 0; }

static int count_out_of_order(const chaos_ledger *ledger) {
    int earliest_later[LEDGER_KEYS] = {0};
    int count = 0;
    for (int number = ledger->sent - 1; number >= 0; number--) {
        const ledger_entry *entry = &ledger->entries[number];
        int *later = &earliest_later[number % LEDGER_KEYS];
        if (!entry->confirmed || !entry->first_success || entry->kind == MENDED)
            continue;
        if (*later && *later < entry->first_success)
            count++;
        else
            *later = entry->first_success;
    }
    return count;
}

ledger_verdict ledger_judge(const chaos_ledger *ledger) {
    ledger_verdict verdict = {.out_of_order = count_out_of_order(ledger)};
    for (int number = 0; number < ledger->sent; number++) {
        const ledger_entry *entry = &ledger->entries[number];
        verdict.owed[entry->kind] += entry->confirmed;
        verdict.lost += is_lost(entry);
        verdict.wrongly_dead += is_wrongly_dead(entry);
        verdict.follow_ups_owed += entry->confirmed && owes_follow_up(entry);
        verdict.follow_ups_lost += has_lost_follow_up(entry);
        verdict.follow_ups_unearned += has_unearned_follow_up(entry);
        verdict.extra_successes += beyond_one(entry->successes);
        verdict.extra_dead_letters += beyond_one(entry->dead_letters);
    }
    return verdict;
}

void ledger_print(const chaos_ledger *ledger, int examples) {
    ledger_verdict verdict = ledger_judge(ledger);
    printf("  confirmed               %d of %d sent", ledger->confirmed, ledger->sent);
    for (int kind = 0; kind < KINDS; kind++)
        printf("%s %d %s", kind ? "," : ":", verdict.owed[kind], kind_names[kind]);
    printf("\n  lost                    %d\n", verdict.lost);
    printf("  good but dead-lettered  %d\n", verdict.wrongly_dead);
    printf("  replays                 %d begun, %d dead letters replayed unasked\n",
           ledger->replays_begun, ledger->replayed_unasked);
    printf("  overtaken in their key  %d\n", verdict.out_of_order);
    printf("  follow-ups              %d owed, %d lost, %d without a success\n",
           verdict.follow_ups_owed, verdict.follow_ups_lost, verdict.follow_ups_unearned);
    printf("  follow-ups in the DLQ   %d\n", ledger->dead_follow_ups);
    printf("  duplicates              %d successes, %d dead letters\n", verdict.extra_successes,
           verdict.extra_dead_letters);
    for (int number = 0; number < ledger->sent && examples > 0; number++) {
        const ledger_entry *entry = &ledger->entries[number];
        if (!is_lost(entry) && !is_wrongly_dead(entry) && !has_lost_follow_up(entry) &&
            !has_unearned_follow_up(entry))
            continue;
        examples--;
        printf("  message %d (%s): %d runs, %d successes, %d dead letters, %d follow-ups\n", number,
               kind_names[entry->kind], entry->runs, entry->successes, entry->dead_letters,
               entry->follow_ups);
    }
}
