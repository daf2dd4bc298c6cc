/* Bytes that grow at their end. Start it zeroed, and free `bytes`. */
#ifndef CLI_BUFFER_H
#define CLI_BUFFER_H

#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CLI_CHUNK = 65536 };

typedef struct {
    char *bytes; /* after an add or a read, a NUL follows them */
    size_t length, capacity;
} cli_buffer;

/* Returns the end, which has room for `more` bytes and a NUL. */
static inline char *cli_buffer_room(cli_buffer *buffer, size_t more) {
    if (!buffer->bytes || buffer->capacity - buffer->length <= more) {
        buffer->capacity = 2 * buffer->length + more + 64;
        buffer->bytes = cli_must(realloc(buffer->bytes, buffer->capacity));
    }
    return buffer->bytes + buffer->length;
}

static inline void cli_buffer_add(cli_buffer *buffer, const void *bytes, size_t length) {
    memcpy(cli_buffer_room(buffer, length), bytes, length);
    buffer->length += length;
    buffer->bytes[buffer->length] = '\0';
}

/* Reads once, and returns what read() did. */
static inline ssize_t cli_buffer_read(cli_buffer *buffer, int file) {
    ssize_t length = read(file, cli_buffer_room(buffer, CLI_CHUNK), CLI_CHUNK);
    if (length > 0)
        buffer->length += (size_t)length;
    buffer->bytes[buffer->length] = '\0';
    return length;
}

#endif
