/* Cuts standard input into message bodies as it arrives. */
#ifndef CLI_PUBLISH_INPUT_H
#define CLI_PUBLISH_INPUT_H

#include "rmqretry.h"

/* Set the first two, and zero the rest. */
typedef struct {
    bool by_lines; /* else all of it is one body */
    size_t max_size;

    uint64_t line; /* of the last body, from 1 */
    char problem[200];

    char *buffer;
    size_t capacity, start, searched, end; /* `start` to `searched` holds no line feed */
    bool at_end;
} publish_input;

typedef enum {
    INPUT_BODY,
    INPUT_WAITING, /* call again */
    INPUT_END,
    INPUT_BAD /* `problem` says what is wrong after `line` */
} input_result;

/* Waits for at most `wait_ms`. The body lasts until the next call. */
input_result publish_input_next(publish_input *input, int wait_ms, amqp_bytes_t *body);

/* False if it is certain that nothing follows the last body. */
bool publish_input_has_more(const publish_input *input);

void publish_input_release(publish_input *input);

#endif
