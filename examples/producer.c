/*
 * Publishes each line of its input to a queue, without waiting for each confirm, and through
 * restarts of the broker. It exits with 0 only if the broker has confirmed every line.
 *
 *     cc producer.c $(pkg-config --cflags --libs rmqretry)
 *     RMQRETRY_URL=amqp://localhost ./a.out EXISTING_QUEUE <payments.jsonl
 */
#include <err.h>
#include <rmqretry.h>
#include <stdio.h>
#include <stdlib.h>

/* Callbacks run one at a time, and all have returned once the publisher is closed. */
static void count_failure(const rmqr_error *result, void *context) {
    size_t *failures = context;
    if (result->status == RMQR_OK)
        return;
    warnx("%s", result->text);
    *failures += 1;
}

int main(int argc, char **argv) {
    if (argc != 2)
        errx(2, "usage: RMQRETRY_URL=amqp://HOST producer QUEUE <LINES");
    rmqr_error error;
    rmqr_options *options = rmqr_options_new(getenv("RMQRETRY_URL"), NULL);
    rmqr_options_set_wait_for_broker(options, true);
    rmqr_publisher *publisher = rmqr_publisher_new(options, &error);
    rmqr_options_free(options);
    if (!publisher)
        errx(1, "%s", error.text);

    size_t failures = 0;
    char *line = NULL;
    size_t capacity = 0;
    ssize_t length;
    while ((length = getline(&line, &capacity, stdin)) > 0) {
        if (line[length - 1] == '\n')
            length--;
        amqp_bytes_t body = {(size_t)length, line};
        if (rmqr_publish_async(publisher, "", argv[1], NULL, body, 0, count_failure, &failures,
                               &error) != RMQR_OK)
            errx(1, "%s", error.text);
    }
    if (!feof(stdin))
        err(1, "cannot read the input");
    free(line);
    rmqr_publisher_close(publisher, -1);
    if (failures > 0)
        errx(1, "%zu lines were not confirmed", failures);
    return 0;
}
