/* cc worker.c $(pkg-config --cflags --libs rmqretry) && RMQRETRY_URL=amqp://localhost ./a.out */
#include <err.h>
#include <errno.h>
#include <rmqretry.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static rmqr_worker *worker;
static void stop(int signal_number) {
    (void)signal_number;
    rmqr_worker_stop(worker);
}

static int handle(rmqr_message *message, void *output) {
    amqp_bytes_t body = rmqr_message_body(message);
    if (body.len == 0)
        return rmqr_fail(message, EINVAL, "the order is empty");
    if (fprintf(output, "got an order of %zu bytes\n", body.len) < 0 || fflush(output) != 0)
        return rmqr_fail(message, EIO, "cannot record the order");
    return 0;
}

int main(int argc, char **argv) {
    rmqr_error error;
    rmqr_options *options = rmqr_options_new(getenv("RMQRETRY_URL"), argc > 1 ? argv[1] : "orders");
    rmqr_options_set_handler(options, handle, stdout);
    rmqr_options_add_poison_code(options, EINVAL);  /* to the DLQ; other codes are retried */
    rmqr_options_set_breaker_failures(options, 10); /* an outage uses up no retries */
    rmqr_options_set_event_callback(options, rmqr_log_text, stderr);
    worker = rmqr_worker_new(options, &error);
    rmqr_options_free(options);
    if (!worker)
        errx(1, "%s", error.text);
    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    if (rmqr_worker_run(worker, &error) != RMQR_OK)
        errx(1, "%s", error.text);
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    rmqr_worker_free(worker);
}
