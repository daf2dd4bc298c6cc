#include "cli/dlq/packing.h"

#include "cli/output/buffer.h"

#include <ctype.h>
#include <zlib.h>

/* zlib's "window bits" for each wrapper. Producers write deflate both with one and without. */
enum { PLAIN = 0, GZIP = MAX_WBITS + 16, ZLIB = MAX_WBITS, RAW_DEFLATE = -MAX_WBITS };

/* Spring AMQP adds the text's own encoding, as in "gzip:UTF-8". */
static bool names(amqp_bytes_t encoding, const char *word) {
    const char *text = encoding.bytes;
    size_t length = strlen(word);
    return encoding.len >= length && strncasecmp(text, word, length) == 0 &&
           (encoding.len == length || !isalnum((unsigned char)text[length]));
}

/* Producers mix the two names up, and a client may unpack a body and leave its content_encoding. */
static int packing_of(const rmqr_letter *letter) {
    amqp_bytes_t encoding = letter->properties->content_encoding;
    bool says_deflate = names(encoding, "deflate");
    if (!says_deflate && !names(encoding, "gzip") && !names(encoding, "x-gzip"))
        return PLAIN;
    const unsigned char *start = letter->body.bytes;
    int header = letter->body.len >= 2 ? start[0] * 256 + start[1] : 0;
    if (header == 0x1f8b)
        return GZIP;
    /* RFC 1950: the method is 8, and the first two bytes are a multiple of 31. */
    if (header / 256 % 16 == Z_DEFLATED && header % 31 == 0)
        return ZLIB;
    return says_deflate ? RAW_DEFLATE : PLAIN;
}

/* Returns why it cannot, or NULL. */
static const char *unpack(int packing, amqp_bytes_t body, cli_buffer *out) {
    z_stream stream = {.next_in = body.bytes, .avail_in = (uInt)body.len};
    int result = inflateInit2(&stream, packing);
    while (result == Z_OK && out->length <= DLQ_MAX_UNPACKED) {
        stream.next_out = (Bytef *)cli_buffer_room(out, CLI_CHUNK);
        stream.avail_out = CLI_CHUNK;
        result = inflate(&stream, Z_NO_FLUSH);
        out->length += CLI_CHUNK - stream.avail_out;
        /* A gzip file may have several members. */
        if (result == Z_STREAM_END && stream.avail_in > 0)
            result = inflateReset(&stream);
    }
    inflateEnd(&stream);
    cli_must(result == Z_MEM_ERROR ? NULL : out);
    if (out->length > DLQ_MAX_UNPACKED)
        return "it unpacks to more than 64 MiB";
    return result == Z_STREAM_END ? NULL : "it is not packed as its content_encoding says";
}

dlq_plain_body dlq_plain_body_of(const rmqr_letter *letter) {
    int packing = packing_of(letter);
    if (packing == PLAIN)
        return (dlq_plain_body){.text = letter->body};
    cli_buffer out = {0};
    const char *problem = unpack(packing, letter->body, &out);
    if (!problem)
        return (dlq_plain_body){.text = {out.length, out.bytes}, .unpacked = out.bytes};
    free(out.bytes);
    return (dlq_plain_body){.text = letter->body, .problem = problem};
}

void dlq_pack_like(const rmqr_letter *letter, amqp_bytes_t *body) {
    enum { DEFAULT_MEMORY_LEVEL = 8 };
    int packing = packing_of(letter);
    if (packing == PLAIN)
        return;
    z_stream stream = {.next_in = body->bytes, .avail_in = (uInt)body->len};
    int result = deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, packing,
                              DEFAULT_MEMORY_LEVEL, Z_DEFAULT_STRATEGY);
    cli_must(result == Z_OK ? &stream : NULL);
    stream.avail_out = (uInt)deflateBound(&stream, (uLong)body->len);
    void *packed = stream.next_out = cli_must(malloc(stream.avail_out));
    /* With that much room, one call finishes. */
    deflate(&stream, Z_FINISH);
    free(body->bytes);
    *body = (amqp_bytes_t){stream.total_out, packed};
    deflateEnd(&stream);
}
