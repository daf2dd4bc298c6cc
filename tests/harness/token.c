#include "harness/token.h"

#include "support/fail.h"

#include <inttypes.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HEAD "{\"alg\":\"HS256\",\"kid\":\"test\"}"

/* As base64url. Returns the new end. */
static char *append_encoded(char *end, const void *bytes, size_t size) {
    EVP_EncodeBlock((unsigned char *)end, bytes, (int)size);
    for (; *end && *end != '='; end++)
        *end = (char)(*end == '+' ? '-' : *end == '/' ? '_' : *end);
    *end = '\0';
    return end;
}

char *token_signed(const char *claims) {
    char *token = must_alloc(2 * strlen(claims) + 256);
    char *end = stpcpy(append_encoded(token, HEAD, strlen(HEAD)), ".");
    end = append_encoded(end, claims, strlen(claims));
    unsigned char signature[32];
    HMAC(EVP_sha256(), TOKEN_KEY, strlen(TOKEN_KEY), (unsigned char *)token, strlen(token),
         signature, NULL);
    append_encoded(stpcpy(end, "."), signature, sizeof signature);
    return token;
}

char *token_valid_until(int64_t unix_s, int padding) {
    char *claims = must_alloc((size_t)padding + 256);
    sprintf(claims,
            "{\"sub\":\"orders\",\"aud\":[\"mq\"],\"padding\":\"%*s\",\"exp\":%" PRId64 ","
            "\"scope\":[\"mq.configure:*/*\",\"mq.read:*/*\",\"mq.write:*/*\"]}",
            padding, "", unix_s);
    char *token = token_signed(claims);
    free(claims);
    return token;
}
