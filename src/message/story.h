/*
 * The story of a message's failed attempts, as x-failure-history holds it. Each attempt is a line
 * with five fields between tabs: its number, the time, the code, the process and the reason. One
 * text costs the broker less than a table for each attempt, and grows with one memcpy.
 */
#ifndef RMQR_MESSAGE_STORY_H
#define RMQR_MESSAGE_STORY_H

#include "rmqretry.h"

/* Room for nine lines of the greatest length, and about twenty usual ones. */
#define RMQR_STORY_SIZE 2112

/* It is empty once `length` is 0. When it is full, its oldest lines make way. */
typedef struct {
    size_t length;
    char text[RMQR_STORY_SIZE];
} rmqr_story;

typedef struct {
    int attempt;
    const char *failed_at; /* from rmqr_moment_write */
    int code;
    const char *failed_by, *reason; /* these two are cut to fit an rmqr_attempt */
} rmqr_story_line;

void rmqr_story_add(rmqr_story *story, const rmqr_story_line *line);
/* Adds the lines of another story, or of a header that anyone may have written. */
void rmqr_story_append(rmqr_story *story, amqp_bytes_t lines);

static inline amqp_bytes_t rmqr_story_text(const rmqr_story *story) {
    return (amqp_bytes_t){story->length, (void *)story->text};
}

#endif
