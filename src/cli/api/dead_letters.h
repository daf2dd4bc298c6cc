/* What becomes of a message that the broker dead-letters. */
#ifndef CLI_DEAD_LETTERS_H
#define CLI_DEAD_LETTERS_H

#include "cli/api/vhost.h"

/* The fate of the messages that have one routing key, or any key that a pattern matches. */
typedef struct {
    const char *key;
    bool is_pattern;
    bool is_own_key;        /* it is the message's, since the queue sets no dead-letter key */
    const char *exchange;   /* the queue's dead-letter exchange */
    const char *type;       /* of that exchange; NULL if it is missing */
    json_t *kept_in;        /* the names of the queues where a copy comes to rest, as keys */
    const char *cycle_from; /* the queue from which a copy would come back; the broker drops it */
    bool uncertain;         /* the way depends on more than the key */
    bool only_some_keys;    /* of those that the pattern matches are kept */
} cli_fate;

typedef struct {
    cli_fate *each; /* none if the queue has no dead-letter exchange */
    size_t count;
    json_t *kept_in; /* for all of them together */
} cli_fates;

/*
 * One fate for each key that the queue's bindings let in, or for its dead-letter routing key. With
 * `by_name` also for its own name, which a retry may have. You free `each`.
 */
cli_fates cli_fates_of(cli_vhost *vhost, const json_t *queue, bool by_name);

#endif
