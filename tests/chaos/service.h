/* A process that is started again whenever it ends, as an init system would do. */
#ifndef CHAOS_SERVICE_H
#define CHAOS_SERVICE_H

#include "support/child.h"

typedef struct chaos_service chaos_service;

/* Copies its arguments, of which there are at most five. */
chaos_service *service_start(const char *const argv[]);

/* False if the process is between two lives. */
bool service_signal(chaos_service *service, int signal_number);

/* How many of its lives have ended with this status (see child_wait), or in any way. */
enum { ANY_STATUS = -1 };
int service_ends(chaos_service *service, int status);

/* Sends the signal (0 for none), and waits for an end that is the last. */
void service_stop(chaos_service *service, int signal_number);

/* After a stop. */
void service_free(chaos_service *service);

#endif
