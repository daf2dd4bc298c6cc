/* rmqretry publish. No wait outlasts a tick, so that it shows progress and hears Ctrl-C. */
#include "cli/dlq/interrupt.h"
#include "cli/publish/input.h"
#include "cli/publish/properties.h"
#include "cli/publish/tally.h"

#include <inttypes.h>
#include <poll.h>

#define TICK_MS 100
#define ROOM_WAIT_MS 5
#define FAILURES_EVERY_MS 1000
#define WAIT_AFTER_INTERRUPT_MS 5000

/* How much lateness the rate makes up for, since a sleep lasts at least a millisecond. */
#define CATCH_UP_MS 20

#define DEFAULT_MAX_MIB 16
#define MEMORY_BUDGET (8 << 20)

static const cli_flag_group publish_flags = {
    "Publish", (const cli_flag[]){
                   {"lines", CLI_SWITCH, NULL,
                    "publish each line as a message, without its LF or CRLF, and skip blank lines",
                    .option = NULL},
                   {"rate", CLI_NUMBER, "PER_SECOND",
                    "at most this many a second (default: no limit)", 0.001, 1e9, NULL},
                   {"timeout", CLI_DURATION, "D",
                    "how long to try each message during an outage or an alarm (default 1m)",
                    .option = "publish_timeout"},
                   {"max-size", CLI_INTEGER, "MIB",
                    "refuse a larger body or line (default 16, as RabbitMQ 4 does)", 1, 512, NULL},
                   {0}}};

typedef struct {
    const cli_args *args;
    const char *exchange, *key, *message_id;
    double rate; /* 0 for none */
    rmqr_publisher *publisher;
    publish_properties properties;
    publish_input input;
    publish_tally tally;
    uint64_t sent;
    uint64_t last_line;  /* of the last message that was sent */
    double turn_ms;      /* when the next may be */
    int64_t failures_ms; /* when they are next printed */
    rmqr_error error;    /* why the publisher did not take a message */
} publish_job;

static void print_event(const rmqr_event *event, void *unused) {
    (void)unused;
    cli_message("%s", event->text);
}

static void show_news(publish_job *job) {
    if (cli_now_ms() >= job->failures_ms) {
        job->failures_ms = cli_now_ms() + FAILURES_EVERY_MS;
        publish_tally_print_failures(&job->tally);
    }
    uint64_t confirmed = job->tally.confirmed;
    if (job->input.by_lines && job->sent > 0)
        cli_progress("Published %" PRIu64 " of %" PRIu64 " read", confirmed, job->sent);
}

static bool may_go_on(publish_job *job) {
    show_news(job);
    return !dlq_interrupted() && !job->tally.hopeless;
}

/* At most a second's worth is unconfirmed, so that no flood follows an outage. */
static bool take_turn(publish_job *job) {
    if (job->rate == 0)
        return true;
    double now_ms = (double)cli_now_ms();
    double wait_ms = job->turn_ms - now_ms;
    uint64_t unconfirmed = job->sent - job->tally.confirmed - job->tally.failed;
    if (wait_ms > 0 || (double)unconfirmed >= job->rate) {
        poll(NULL, 0, wait_ms > TICK_MS ? TICK_MS : wait_ms > 1 ? (int)wait_ms : 1);
        return false;
    }
    if (wait_ms < -CATCH_UP_MS)
        job->turn_ms = now_ms;
    job->turn_ms += 1000 / job->rate;
    return true;
}

static rmqr_status try_to_send(publish_job *job, amqp_bytes_t body) {
    amqp_basic_properties_t properties = job->properties.all;
    char id[300];
    if (job->message_id && job->input.by_lines) {
        snprintf(id, sizeof id, "%s-%" PRIu64, job->message_id, job->input.line);
        properties.message_id = amqp_cstring_bytes(id);
    }
    void *context = publish_tally_context(&job->tally, job->input.line);
    rmqr_error error;
    rmqr_status status =
        rmqr_publish_async(job->publisher, job->exchange, job->key, &properties, body,
                           RMQR_PUBLISH_FAIL_IF_FULL, publish_tally_result, context, &error);
    if (status)
        free(context);
    if (status == RMQR_E_FULL)
        rmqr_publisher_flush(job->publisher, ROOM_WAIT_MS);
    else if (status)
        job->error = error;
    return status;
}

static bool send_body(publish_job *job, amqp_bytes_t body) {
    while (!take_turn(job))
        if (!may_go_on(job))
            return false;
    while (try_to_send(job, body) != RMQR_OK)
        if (job->error.status || !may_go_on(job))
            return false;
    job->sent++;
    job->last_line = job->input.line;
    return true;
}

/* Returns INPUT_END if all of the input has been sent. */
static input_result send_input(publish_job *job) {
    while (may_go_on(job)) {
        amqp_bytes_t body;
        input_result result = publish_input_next(&job->input, TICK_MS, &body);
        if (result == INPUT_END || result == INPUT_BAD)
            return result;
        if (result == INPUT_BODY && !send_body(job, body))
            return INPUT_WAITING;
    }
    return job->sent > 0 && publish_input_is_spent(&job->input) ? INPUT_END : INPUT_WAITING;
}

static void await_results(publish_job *job) {
    int ticks_left = WAIT_AFTER_INTERRUPT_MS / TICK_MS;
    while (ticks_left > 0 && rmqr_publisher_flush(job->publisher, TICK_MS) > 0) {
        show_news(job);
        if (dlq_interrupted())
            ticks_left--;
    }
    rmqr_publisher_close(job->publisher, 0);
    cli_progress_clear();
    publish_tally_print_failures(&job->tally);
}

static void explain_stop(const publish_job *job, input_result result) {
    const publish_input *input = &job->input;
    const char *cause = job->error.status     ? job->error.text
                        : result == INPUT_BAD ? input->problem.text
                        : dlq_interrupted()   ? "interrupted"
                                              : "stopped, since more would fail";
    if (!input->by_lines)
        cli_message("the message was not sent: %s", cause);
    else if (result == INPUT_BAD)
        cli_message("line %" PRIu64 " and all after it were not sent: %s", input->line + 1, cause);
    else
        cli_message("nothing from line %" PRIu64 " on was sent: %s", job->last_line + 1, cause);
}

static int publish_all(publish_job *job) {
    rmqr_error error;
    rmqr_options *options = cli_options_new(job->args, NULL);
    rmqr_options_set_event_callback(options, print_event, NULL);
    rmqr_options_set_memory_budget_bytes(options, MEMORY_BUDGET);
    job->publisher = rmqr_publisher_new(options, &error);
    rmqr_options_free(options);
    if (!job->publisher)
        return cli_library_error(job->args, &error);
    if (isatty(STDIN_FILENO))
        cli_message("type %s, and then Ctrl-D",
                    job->input.by_lines ? "one message a line" : "the body");

    dlq_catch_signals(NULL);
    job->failures_ms = cli_now_ms() + FAILURES_EVERY_MS;
    input_result result = send_input(job);
    await_results(job);
    dlq_release_signals();

    if (job->error.status == RMQR_E_INVALID && job->sent == 0)
        return cli_library_error(job->args, &job->error);
    if (result != INPUT_END)
        explain_stop(job, result);
    uint64_t confirmed = job->tally.confirmed;
    printf("Published %" PRIu64, confirmed);
    if (confirmed < job->sent)
        printf(" of %" PRIu64, job->sent);
    printf(" message%s.\n", cli_plural(job->sent));
    return result == INPUT_END && confirmed == job->sent ? CLI_OK : CLI_FAILED;
}

static int run_publish(const cli_args *args) {
    if (!args->operands[0] && !cli_has(args, "exchange"))
        return cli_usage_error(args, "TARGET is missing: name a queue, or give --exchange");
    bool by_lines = cli_has(args, "lines");
    publish_job job = {.args = args,
                       .exchange = cli_has(args, "exchange") ? cli_text(args, "exchange") : "",
                       .key = args->operands[0] ? args->operands[0] : "",
                       .message_id = cli_text(args, "message-id"),
                       .rate = cli_number(args, "rate", 0),
                       .input = {.by_lines = by_lines,
                                 .max_mib = (size_t)cli_integer(args, "max-size", DEFAULT_MAX_MIB)},
                       .tally = {.by_lines = by_lines, .lock = PTHREAD_MUTEX_INITIALIZER}};
    int exit_code = publish_properties_read(&job.properties, args);
    if (exit_code == CLI_OK)
        exit_code = publish_all(&job);
    free(job.properties.all.headers.entries);
    free(job.input.buffer.bytes);
    return exit_code;
}

const cli_command cli_publish = {
    .name = "publish",
    .operands = "[TARGET]",
    .summary = "publish standard input, with confirms",
    .description =
        "Publishes standard input, byte for byte, as one persistent message, and fails if it is "
        "empty. With --lines it publishes each line as it arrives. TARGET is a queue. With "
        "--exchange, which may be of any type here, it is the routing key, and a fanout needs "
        "none. Nothing is declared.\n\n"
        "The exit code is 0 only if the broker has confirmed and routed every message. After a "
        "lost connection the unconfirmed ones are sent again with the same message ids, so some "
        "may arrive twice. The lines that fail are named on stderr. The command goes on after a "
        "line that the broker refuses. It stops reading, and says where, after an unroutable "
        "message, a timeout, 100 refusals, a line that is too large or is not text, or Ctrl-C.",
    .example = "printf '{\"id\": 7}' | rmqretry publish orders --content-type application/json\n"
               "rmqretry publish order.placed --exchange shop --lines --rate 100 < orders.jsonl",
    .groups = {&publish_flags, &publish_property_flags},
    .run = run_publish,
};
