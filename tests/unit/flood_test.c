/* What ends the wait with which a worker lets a flood of deliveries gather. */
#include "runtime/consuming.h"

#include "base/thread.h"
#include "support/loopback.h"
#include "support/test.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#endif

enum { WANTED = 1000, LONG_MS = 60000 };

static rmqr_link consuming_link;
static rmqr_flood flood;
static int broker, wakeup_fd;

static int set_up(void **state) {
    (void)state;
    int port = 0;
    int listener = loopback_listen(0, 1, &port);
    consuming_link =
        (rmqr_link){.connection = amqp_new_connection(), .socket = loopback_connect(port)};
    broker = accept(listener, NULL, NULL);
    close(listener);
    flood = (rmqr_flood){.until_ns = rmqr_now_ns() + (int64_t)LONG_MS * 1000000,
                         .wanted_bytes = WANTED};
    return rmqr_wakeup_open(&wakeup_fd, NULL) ? -1 : 0;
}

static int tear_down(void **state) {
    (void)state;
    amqp_destroy_connection(consuming_link.connection);
    close(consuming_link.socket);
    close(broker);
    rmqr_wakeup_close(wakeup_fd);
    return 0;
}

static void send_bytes(size_t count) {
    static const char bytes[WANTED];
    assert_int_equal(write(broker, bytes, count), count);
}

static bool is_readable(void) {
    return poll(&(struct pollfd){.fd = consuming_link.socket, .events = POLLIN}, 1, LONG_MS) == 1;
}

static void enough_for_an_ack_ends_it(void **state) {
    (void)state;
    send_bytes(WANTED);
    assert_true(rmqr_flood_gather(&flood, &consuming_link, wakeup_fd, RMQR_NEVER));
    assert_true(rmqr_now_ns() < flood.until_ns);
}

static void a_lost_connection_ends_it(void **state) {
    (void)state;
    shutdown(broker, SHUT_RDWR);
    assert_true(rmqr_flood_gather(&flood, &consuming_link, wakeup_fd, RMQR_NEVER));
    assert_true(rmqr_now_ns() < flood.until_ns);
}

static void an_earlier_deadline_ends_it(void **state) {
    (void)state;
    assert_true(rmqr_flood_gather(&flood, &consuming_link, wakeup_fd, rmqr_now_ms() + 10));
    assert_true(rmqr_now_ns() < flood.until_ns);
}

static void a_wakeup_ends_it_and_too_little_stays_unread(void **state) {
    (void)state;
    send_bytes(WANTED - 1);
    assert_true(is_readable());
    rmqr_wakeup_send(wakeup_fd);
    assert_false(rmqr_flood_gather(&flood, &consuming_link, wakeup_fd, RMQR_NEVER));
    assert_false(rmqr_wakeup_wait(wakeup_fd, 0));
}

static void tls_records_that_have_come_do_not_wait(void **state) {
    (void)state;
    consuming_link.address.url.parts.ssl = true;
    rmqr_wakeup_send(wakeup_fd);
    assert_false(rmqr_flood_gather(&flood, &consuming_link, wakeup_fd, RMQR_NEVER));
    send_bytes(1);
    assert_true(is_readable());
    rmqr_wakeup_send(wakeup_fd);
    assert_true(rmqr_flood_gather(&flood, &consuming_link, wakeup_fd, RMQR_NEVER));
}

#ifdef __SANITIZE_ADDRESS__
static void asan_sees_the_use_of_a_message_that_is_done_with(void **state) {
    (void)state;
    static rmqr_consuming consuming;
    rmqr_message *message = calloc(1, sizeof *message);
    assert_non_null(message);
    rmqr_list_init(&message->copies);
    rmqr_consuming_recycle(&consuming.core, message);
    assert_true(__asan_address_is_poisoned(message));
}
#endif

static void one_byte_is_noticed_once_its_time_is_up(void **state) {
    (void)state;
    flood.until_ns = rmqr_now_ns() + 20000000;
    assert_true(rmqr_flood_gather(&flood, &consuming_link, wakeup_fd, RMQR_NEVER));
    send_bytes(1);
    assert_true(is_readable());
}

static void light_traffic_does_not_wait_and_a_flood_at_most_2_ms(void **state) {
    (void)state;
    const rmqr_content content = {0};
    flood.until_ns = 0;
    rmqr_flood_note(&flood, NULL, &content, 7);
    assert_int_equal(flood.until_ns, 0);
    const int64_t before_ns = rmqr_now_ns();
    rmqr_flood_note(&flood, NULL, &content, RMQR_BATCH);
    assert_in_range(flood.until_ns, before_ns + 1, rmqr_now_ns() + 2000000);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(enough_for_an_ack_ends_it),
        TEST(a_lost_connection_ends_it),
        TEST(an_earlier_deadline_ends_it),
        TEST(a_wakeup_ends_it_and_too_little_stays_unread),
        TEST(tls_records_that_have_come_do_not_wait),
#ifdef __SANITIZE_ADDRESS__
        TEST(asan_sees_the_use_of_a_message_that_is_done_with),
#endif
        TEST(one_byte_is_noticed_once_its_time_is_up),
        TEST(light_traffic_does_not_wait_and_a_flood_at_most_2_ms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
