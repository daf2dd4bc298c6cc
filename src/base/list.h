/* An intrusive, circular, doubly linked list: moving an item never allocates, so it cannot fail. */
#ifndef RMQR_BASE_LIST_H
#define RMQR_BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

/* Both a list's head and an item's place in a list. */
typedef struct rmqr_list {
    struct rmqr_list *next, *prev;
} rmqr_list;

#define RMQR_ITEM(node, type, member) ((type *)(void *)((char *)(node)-offsetof(type, member)))

/* The body may remove `node`, and no other item. */
#define RMQR_EACH(node, list)                                                                      \
    for (rmqr_list * (node) = (list)->next, *after_ = (node)->next; (node) != (list);              \
         (node) = after_, after_ = (node)->next)

static inline void rmqr_list_init(rmqr_list *list) { list->next = list->prev = list; }

static inline bool rmqr_list_empty(const rmqr_list *list) { return list->next == list; }

static inline void rmqr_list_append(rmqr_list *list, rmqr_list *node) {
    node->next = list;
    node->prev = list->prev;
    list->prev->next = node;
    list->prev = node;
}

/* Harmless on a node that is initialised and in no list. */
static inline void rmqr_list_remove(rmqr_list *node) {
    node->prev->next = node->next;
    node->next->prev = node->prev;
    rmqr_list_init(node);
}

static inline rmqr_list *rmqr_list_pop(rmqr_list *list) {
    rmqr_list *node = list->next;
    if (node == list)
        return NULL;
    list->next = node->next;
    list->next->prev = list;
    rmqr_list_init(node);
    return node;
}

/* Moves all of `from` to the end of `list`. */
static inline void rmqr_list_splice(rmqr_list *list, rmqr_list *from) {
    if (rmqr_list_empty(from))
        return;
    from->next->prev = list->prev;
    list->prev->next = from->next;
    from->prev->next = list;
    list->prev = from->prev;
    rmqr_list_init(from);
}

#endif
