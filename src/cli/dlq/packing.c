#include "cli/dlq/packing.h"

#include "cli/output/output.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

/* Spring AMQP adds the text's own encoding, as in "gzip:UTF-8". */
static bool names(amqp_bytes_t encoding, const char *word) {
    const char *text = encoding.bytes;
    size_t length = strlen(word);
    return encoding.len >= length && strncasecmp(text, word, length) == 0 &&
           (encoding.len == length || !isalnum((unsigned char)text[length]));
}

/* RFC 1950: the method is 8, and the first two bytes are a multiple of 31. */
static bool has_zlib_header(amqp_bytes_t body) {
    const unsigned char *start = body.bytes;
    return body.len >= 2 && start[0] % 16 == Z_DEFLATED && (start[0] * 256 + start[1]) % 31 == 0;
}

static bool has_gzip_header(amqp_bytes_t body) {
    return body.len >= 2 && memcmp(body.bytes, "\x1f\x8b", 2) == 0;
}

/* Producers mix the two names up, and a client may unpack a body and leave its content_encoding. */
dlq_packing dlq_packing_of(const rmqr_letter *letter) {
    amqp_bytes_t encoding = letter->properties->content_encoding;
    bool says_deflate = names(encoding, "deflate");
    if (!says_deflate && !names(encoding, "gzip") && !names(encoding, "x-gzip"))
        return DLQ_PLAIN;
    if (has_gzip_header(letter->body))
        return DLQ_GZIP;
    if (has_zlib_header(letter->body))
        return DLQ_ZLIB;
    return says_deflate ? DLQ_RAW_DEFLATE : DLQ_PLAIN;
}

/* This is how zlib is told which wrapper to use. */
static int window_bits(dlq_packing packing) {
    if (packing == DLQ_GZIP)
        return MAX_WBITS + 16;
    return packing == DLQ_ZLIB ? MAX_WBITS : -MAX_WBITS;
}

/* Returns why it cannot, or NULL. Either way you free `out->bytes`. */
static const char *unpack(dlq_packing packing, amqp_bytes_t body, amqp_bytes_t *out) {
    z_stream stream = {.next_in = body.bytes, .avail_in = (uInt)body.len};
    cli_must(inflateInit2(&stream, window_bits(packing)) == Z_OK ? &stream : NULL);
    *out = amqp_empty_bytes;
    int result = Z_OK;
    for (size_t room = 0; result == Z_OK && out->len <= DLQ_MAX_UNPACKED;) {
        if (out->len == room) {
            room = 2 * room + 4096;
            room = room <= DLQ_MAX_UNPACKED ? room : DLQ_MAX_UNPACKED + 1;
            out->bytes = cli_must(realloc(out->bytes, room));
        }
        stream.next_out = (Bytef *)out->bytes + out->len;
        stream.avail_out = (uInt)(room - out->len);
        result = inflate(&stream, Z_NO_FLUSH);
        out->len = room - stream.avail_out;
        /* A gzip file may have several members. */
        if (result == Z_STREAM_END && stream.avail_in > 0)
            result = inflateReset(&stream);
    }
    inflateEnd(&stream);
    if (out->len > DLQ_MAX_UNPACKED)
        return "it unpacks to more than 64 MiB";
    return result == Z_STREAM_END ? NULL : "it is not packed as its content_encoding says";
}

dlq_plain_body dlq_plain_body_of(const rmqr_letter *letter) {
    dlq_packing packing = dlq_packing_of(letter);
    if (packing == DLQ_PLAIN)
        return (dlq_plain_body){.text = letter->body};
    amqp_bytes_t unpacked;
    const char *problem = unpack(packing, letter->body, &unpacked);
    if (!problem)
        return (dlq_plain_body){.text = unpacked, .unpacked = unpacked.bytes};
    free(unpacked.bytes);
    return (dlq_plain_body){.text = letter->body, .problem = problem};
}

amqp_bytes_t dlq_pack(dlq_packing packing, amqp_bytes_t body) {
    enum { DEFAULT_MEMORY_LEVEL = 8 };
    z_stream stream = {.next_in = body.bytes, .avail_in = (uInt)body.len};
    int result = deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, window_bits(packing),
                              DEFAULT_MEMORY_LEVEL, Z_DEFAULT_STRATEGY);
    cli_must(result == Z_OK ? &stream : NULL);
    stream.avail_out = (uInt)deflateBound(&stream, (uLong)body.len);
    void *packed = stream.next_out = cli_must(malloc(stream.avail_out));
    /* With that much room, one call finishes. */
    deflate(&stream, Z_FINISH);
    amqp_bytes_t out = {stream.total_out, packed};
    deflateEnd(&stream);
    return out;
}
