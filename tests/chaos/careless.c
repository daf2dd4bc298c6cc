/*
 * usage: careless LEDGER CONSUMING_URL PUBLISHING_URL
 *
 * The control: retries as they are usually written on plain librabbitmq. It publishes a persistent
 * copy to a classic retry queue, and acks without waiting for a confirm. On any trouble it exits.
 */
#include "chaos/ledger.h"

#include "support/client.h"
#include "support/fail.h"

enum { RETRY_DELAY_MS = 2000, PREFETCH = 100 };

static void check(int status) {
    if (status != AMQP_STATUS_OK)
        fail_test("careless: %s", amqp_error_string2(status));
}

int main(int argc, char **argv) {
    if (argc != 4)
        fail_test("usage: careless LEDGER CONSUMING_URL PUBLISHING_URL");
    chaos_ledger *ledger = ledger_join(argv[1]);
    const char *queue = ledger->queue.text;
    test_name retry_queue = format_name("%s.retry", queue);
    test_name dlq = format_name("%s.dlq", queue);

    test_client *client = client_connect(argv[2]);
    client_declare(client, retry_queue.text, QUEUE_CLASSIC,
                   TABLE(entry_int("x-message-ttl", RETRY_DELAY_MS),
                         entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", queue)));
    amqp_connection_state_t in = client->connection;
    amqp_connection_state_t out = plain_connect(argv[3]);
    amqp_basic_qos(in, CLIENT_CHANNEL, 0, PREFETCH, false);
    amqp_basic_consume(in, CLIENT_CHANNEL, amqp_cstring_bytes(queue), amqp_empty_bytes, false,
                       false, false, amqp_empty_table);
    check_reply(amqp_get_rpc_reply(in), "consume");

    amqp_basic_properties_t persistent = {._flags = AMQP_BASIC_DELIVERY_MODE_FLAG,
                                          .delivery_mode = AMQP_DELIVERY_PERSISTENT};
    for (;;) {
        amqp_envelope_t envelope;
        amqp_maybe_release_buffers(in);
        amqp_maybe_release_buffers(out);
        check_reply(amqp_consume_message(in, &envelope, NULL, 0), "receive");
        work_result result = ledger_work(ledger, envelope.message.body);
        if (result != WORK_DONE)
            check(amqp_basic_publish(
                out, CLIENT_CHANNEL, amqp_empty_bytes,
                amqp_cstring_bytes(result == WORK_POISONED ? dlq.text : retry_queue.text), false,
                false, &persistent, envelope.message.body));
        check(amqp_basic_ack(in, CLIENT_CHANNEL, envelope.delivery_tag, false));
        amqp_destroy_envelope(&envelope);
    }
}
