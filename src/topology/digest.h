/* A short mark for a list of names, the same in every process: 32-bit FNV-1a. */
#ifndef RMQR_TOPOLOGY_DIGEST_H
#define RMQR_TOPOLOGY_DIGEST_H

#include <stdint.h>

#define RMQR_DIGEST_START 2166136261U

static inline uint32_t rmqr_digest(uint32_t digest, const char *name) {
    do
        digest = (digest ^ (unsigned char)*name) * 16777619U;
    while (*name++);
    return digest;
}

#endif
