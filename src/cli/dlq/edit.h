/* replay --edit: passing each body through a shell command. */
#ifndef CLI_DLQ_EDIT_H
#define CLI_DLQ_EDIT_H

#include "rmqretry.h"

/* Set the first three, and zero the rest. */
typedef struct {
    const char *command;
    int previews; /* how many more bodies to print, before and after */
    int64_t failures_left;

    int hangs; /* in a row */
    char *objection;
    amqp_bytes_t body;
} dlq_editor;

/* For a review callback. The review points into the editor. */
void dlq_edit(dlq_editor *editor, const rmqr_letter *letter, rmqr_review *review);

/* Why the other letters are not worth the wait, or NULL. */
const char *dlq_editor_gave_up(const dlq_editor *editor);

void dlq_editor_release(dlq_editor *editor);

/* damage.c: what the command did that nobody can have meant, or NULL. You free it. */
char *dlq_find_damage(amqp_bytes_t before, amqp_bytes_t after);

#endif
