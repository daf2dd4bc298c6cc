/*
 * usage: publisher LEDGER URL...
 *
 * Sends numbered messages in bursts, which fill the consumers' prefetch. On any trouble it exits,
 * and its next life uses the next URL. It never sends a message twice, so every duplicate in the
 * ledger is the consumer's or the broker's.
 */
#include "chaos/ledger.h"

#include "support/client.h"
#include "support/wait.h"

static void send_next(chaos_ledger *ledger, test_client *client) {
    amqp_basic_properties_t persistent = {._flags = AMQP_BASIC_DELIVERY_MODE_FLAG,
                                          .delivery_mode = AMQP_DELIVERY_PERSISTENT};
    test_name body = format_name("%d", ledger->sent++);
    int status = amqp_basic_publish(client->connection, CLIENT_CHANNEL, amqp_empty_bytes,
                                    amqp_cstring_bytes(ledger->queue.text), true, false,
                                    &persistent, amqp_cstring_bytes(body.text));
    if (status != AMQP_STATUS_OK)
        fail_test("publish: %s", amqp_error_string2(status));
}

static void send_burst(chaos_ledger *ledger, test_client *client) {
    ledger_entry *entries = &ledger->entries[ledger->sent];
    const int burst = ledger->pace.burst;
    for (int i = 0; i < burst; i++)
        send_next(ledger, client);

    bool answered[MOST_BURST] = {false};
    for (int open = burst; open > 0;) {
        amqp_frame_t frame = client_next_frame(client);
        if (frame.frame_type != AMQP_FRAME_METHOD ||
            frame.payload.method.id != AMQP_BASIC_ACK_METHOD)
            fail_test("publish: the broker refused a message, or is closing the connection");
        const amqp_basic_ack_t *ack = frame.payload.method.decoded;
        int last = (int)(ack->delivery_tag - client->published) - 1;
        for (int i = ack->multiple ? 0 : last; i <= last; i++) {
            if (answered[i])
                continue;
            answered[i] = true;
            entries[i].confirmed = true;
            ledger->confirmed++;
            open--;
        }
        amqp_maybe_release_buffers(client->connection);
    }
    client->published += (uint64_t)burst;
}

int main(int argc, char **argv) {
    if (argc < 3)
        fail_test("usage: publisher LEDGER URL...");
    chaos_ledger *ledger = ledger_join(argv[1]);
    test_client *client = client_connect(argv[2 + ledger->publisher_starts++ % (argc - 2)]);
    const chaos_pace *pace = &ledger->pace;
    for (int64_t due_ms = 0;
         ledger->publishing && ledger->sent + pace->burst <= ledger->capacity;) {
        if (now_ms() < due_ms || ledger->confirmed - ledger->seen > pace->most_backlog) {
            sleep_ms(10);
            continue;
        }
        due_ms = now_ms() + pace->burst_every_ms;
        send_burst(ledger, client);
    }
    client_close(client);
    return 0;
}
