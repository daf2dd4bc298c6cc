/* Cuts standard input into message bodies as it arrives. */
#ifndef CLI_PUBLISH_INPUT_H
#define CLI_PUBLISH_INPUT_H

#include "cli/output/buffer.h"

/* Set the first two, and zero the rest. Free the buffer's bytes. */
typedef struct {
    bool by_lines; /* else all of it is one body */
    size_t max_mib;

    uint64_t line;      /* of the last body, from 1 */
    rmqr_error problem; /* with what follows `line` */

    cli_buffer buffer;
    size_t start, searched; /* `start` to `searched` holds no line feed */
    bool at_end;
} publish_input;

typedef enum { INPUT_BODY, INPUT_WAITING /* call again */, INPUT_END, INPUT_BAD } input_result;

/* Waits for at most `wait_ms`. The body lasts until the next call. */
input_result publish_input_next(publish_input *input, int wait_ms, amqp_bytes_t *body);

/* True if it is certain that nothing follows the last body. */
static inline bool publish_input_is_spent(const publish_input *input) {
    return input->at_end && input->start == input->buffer.length;
}

#endif
