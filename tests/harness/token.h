/* OAuth 2 tokens, signed with HS256 under the key id "test". */
#ifndef HARNESS_TOKEN_H
#define HARNESS_TOKEN_H

#include <stdint.h>

#define TOKEN_KEY "a-signing-key-that-is-for-tests-only"

/* You free the results. Any thread may call these. */
char *token_signed(const char *claims);

/* One that allows everything, with a claim of `padding` bytes to make it long. */
char *token_valid_until(int64_t unix_s, int padding);

#endif
