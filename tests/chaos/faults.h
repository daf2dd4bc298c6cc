/* The workers on trial, and the faults that are dealt to them and to the broker. */
#ifndef CHAOS_FAULTS_H
#define CHAOS_FAULTS_H

#include "chaos/trial.h"
#include "support/proxy.h"

enum { MOST_WORKERS = 4, FAULT_KINDS = 14 };

/* It reaches each node through a proxy of its own, so a network fault cannot miss it. */
typedef struct {
    chaos_service *service;
    test_proxy *proxies[MOST_NODES];
} chaos_worker;

typedef struct {
    const chaos_trial *trial;
    chaos_worker workers[MOST_WORKERS];
    int worker_count;
    unsigned random;
    int last_node;
    int injected[FAULT_KINDS]; /* only those whose effect was seen */
    /* The longest time in which no handler ran: from such a fault on, and from its end on. */
    int64_t pause_ms[FAULT_KINDS], pause_after_ms[FAULT_KINDS];
} fault_dealer;

/* Starts the site's programs of these names, which end with a NULL. */
void faults_begin(fault_dealer *dealer, const chaos_trial *trial, char *const programs[]);

/*
 * Injects faults under traffic, in shuffled rounds of every kind, until the site's messages are
 * confirmed and each kind has struck. False if the time runs out first. It leaves the broker
 * healthy.
 */
bool faults_deal(fault_dealer *dealer);

/* Stops the workers and prints the faults. False if a worker died of something else. */
bool faults_end(fault_dealer *dealer);

#endif
