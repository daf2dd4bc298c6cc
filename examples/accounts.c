/*
 * An account service. It applies each account's events in order, through retries, and keeps to the
 * quota of the bank that it calls. Run two: the second stands by, and takes over in order.
 *
 * An event has the header "account", and a body such as "7 deposit 250" or "8 interest 2". The
 * number counts that account's events from 1. The order matters, because interest is a percentage.
 * Each account is a file in FOLDER, with its last event's number and its balance in cents.
 *
 *     cc accounts.c $(pkg-config --cflags --libs rmqretry)
 *     RMQRETRY_URL=amqp://localhost ./a.out QUEUE FOLDER
 *
 * The environment can change any option, as ACCOUNTS_RATE=20 does.
 */
#include <err.h>
#include <errno.h>
#include <rmqretry.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define NAME_SIZE 64
#define MOST_CENTS 999999999999999999LL

typedef struct {
    long long last_event;
    long long cents;
} account;

typedef struct {
    long long number;
    bool is_interest;
    long long amount; /* cents, or the percentage of interest */
} event;

static rmqr_worker *worker;

static void stop(int signal_number) {
    (void)signal_number;
    rmqr_worker_stop(worker);
}

/* Stands in for a call over the network, of which about a tenth fail. */
static bool ask_the_bank(void) {
    unsigned char dice = 0;
    if (getrandom(&dice, sizeof dice, 0) < 0)
        return false;
    return dice % 10 != 0;
}

static bool copy_text(char *text, size_t size, amqp_bytes_t bytes) {
    if (bytes.len == 0 || bytes.len >= size)
        return false;
    memcpy(text, bytes.bytes, bytes.len);
    text[bytes.len] = '\0';
    return true;
}

/* Reads a number of up to 18 digits and the space after it, and moves `*text` past them. */
static bool read_number(const char **text, long long *number) {
    size_t digits = strspn(*text, "0123456789");
    *number = strtoll(*text, NULL, 10);
    *text += digits;
    *text += strspn(*text, " \n");
    return digits > 0 && digits <= 18;
}

static bool read_word(const char **text, const char *word) {
    bool found = strncmp(*text, word, strlen(word)) == 0;
    if (found)
        *text += strlen(word);
    return found;
}

static bool read_event(const char *text, event *found) {
    if (!read_number(&text, &found->number))
        return false;
    found->is_interest = read_word(&text, "interest ");
    if (!found->is_interest && !read_word(&text, "deposit "))
        return false;
    if (!read_number(&text, &found->amount) || *text != '\0')
        return false;
    return !found->is_interest || found->amount <= 100;
}

/* It becomes the name of a file, so only some characters are allowed. */
static bool read_name(const rmqr_message *message, char name[NAME_SIZE]) {
    const amqp_field_value_t *header = rmqr_message_header(message, "account");
    if (!header || header->kind != AMQP_FIELD_KIND_UTF8)
        return false;
    if (!copy_text(name, NAME_SIZE, header->value.bytes))
        return false;
    return strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-") == header->value.bytes.len;
}

static bool load(const char *name, account *found) {
    *found = (account){0};
    FILE *file = fopen(name, "r");
    if (!file)
        return errno == ENOENT;
    char line[64];
    const char *rest = fgets(line, sizeof line, file);
    if (fclose(file) != 0 || !rest)
        return false;
    return read_number(&rest, &found->last_event) && read_number(&rest, &found->cents);
}

/* A kill leaves the old file or the new one. No lock is needed: one key runs on one thread. */
static bool save(const char *name, const account *changed) {
    char draft[NAME_SIZE + 8];
    snprintf(draft, sizeof draft, "%s.new", name);
    FILE *file = fopen(draft, "w");
    if (!file)
        return false;
    bool written = fprintf(file, "%lld %lld\n", changed->last_event, changed->cents) > 0;
    bool on_disk = written && fflush(file) == 0 && fsync(fileno(file)) == 0;
    if (fclose(file) != 0 || !on_disk)
        return false;
    return rename(draft, name) == 0;
}

static int handle(rmqr_message *message, void *context) {
    (void)context;
    char name[NAME_SIZE];
    char body[64];
    if (!read_name(message, name) || !copy_text(body, sizeof body, rmqr_message_body(message)))
        return rmqr_fail(message, EINVAL, "this is no event of an account");
    event next;
    if (!read_event(body, &next))
        return rmqr_fail(message, EINVAL, "'%s' is neither a deposit nor interest", body);

    account state;
    if (!load(name, &state))
        return rmqr_fail(message, EIO, "cannot read account %s", name);
    /* After a kill, events come again. They come in order, so one number tells them apart. */
    if (next.number <= state.last_event)
        return rmqr_discard(message, "event %lld of %s is applied already", next.number, name);

    if (next.is_interest)
        state.cents += state.cents / 100 * next.amount;
    else
        state.cents += next.amount;
    if (state.cents > MOST_CENTS)
        return rmqr_fail(message, EINVAL, "the balance of %s would be too large", name);
    if (!ask_the_bank())
        return rmqr_fail(message, EAGAIN, "the bank did not answer");
    state.last_event = next.number;
    if (!save(name, &state))
        return rmqr_fail(message, EIO, "cannot write account %s", name);
    return 0;
}

int main(int argc, char **argv) {
    if (argc != 3)
        errx(2, "usage: RMQRETRY_URL=amqp://HOST accounts QUEUE FOLDER");
    if (chdir(argv[2]) != 0)
        err(1, "%s", argv[2]);
    rmqr_error error;
    rmqr_options *options = rmqr_options_new(getenv("RMQRETRY_URL"), argv[1]);
    rmqr_options_set_handler(options, handle, NULL);
    rmqr_options_set_order_by(options, "header:account");
    rmqr_options_set_rate(options, 200);
    rmqr_options_set_threads(options, 8);
    rmqr_options_set_create_quorum(options, true);
    /* The account waits meanwhile, so the first retries come soon. */
    rmqr_options_set_delay_ms(options, 100);
    rmqr_options_set_retries(options, 10);
    rmqr_options_set_lanes_per_delay(options, 1);
    rmqr_options_add_poison_code(options, EINVAL);
    rmqr_options_set_event_callback(options, rmqr_log_text, stderr);
    rmqr_options_read_environment(options, "ACCOUNTS_");
    worker = rmqr_worker_new(options, &error);
    rmqr_options_free(options);
    if (!worker)
        errx(1, "%s", error.text);
    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    if (rmqr_worker_run(worker, &error) != RMQR_OK)
        errx(1, "%s", error.text);
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    rmqr_worker_free(worker);
}
