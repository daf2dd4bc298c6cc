/* The library frames a small message itself, and leaves a larger one to librabbitmq. */
#include "amqp/courier.h"
#include "harness/scene.h"

#include <string.h>

static void expect_whole(test_scene *scene, rmqr_courier *courier, size_t header_size,
                         size_t body_size) {
    static char text[2 * RMQR_JOINED_PART];
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (char)('a' + i % 23);
    text[header_size] = '\0';
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_HEADERS_FLAG,
                                          .headers = TABLE(entry_text("note", text))};
    rmqr_publication message = {.routing_key = amqp_cstring_bytes(scene->queue.text),
                                .body = {body_size, text}};
    assert_int_equal(rmqr_courier_publish(courier, &message, &properties), RMQR_CONFIRMED);

    received *arrived = client_get(scene->client, scene->queue.text, PATIENCE_MS);
    assert_string_equal(received_text(arrived, "note"), text);
    assert_int_equal(arrived->body.len, body_size);
    assert_int_equal(memcmp(arrived->body.bytes, text, body_size), 0);
    received_free(arrived);
}

static void send_sizes_around_the_limit(const char *url, const char *ca_file) {
    test_scene *scene = scene_new(WAY_WORKER);
    client_declare(scene->client, scene->queue.text, QUEUE_CLASSIC, amqp_empty_table);
    rmqr_options *options = rmqr_options_new(url, scene->queue.text);
    if (ca_file)
        rmqr_options_set_ca_file(options, ca_file);
    rmqr_link link;
    rmqr_link_init(&link, options, "testing", (rmqr_listener){0});
    assert_int_equal(rmqr_link_open(&link), RMQR_OK);
    rmqr_courier courier;
    rmqr_courier_begin(&courier, &link);

    const size_t body_sizes[] = {0, 1, RMQR_JOINED_PART, RMQR_JOINED_PART + 1};
    for (size_t i = 0; i < sizeof body_sizes / sizeof *body_sizes; i++) {
        expect_whole(scene, &courier, 1, body_sizes[i]);
        for (size_t size = RMQR_JOINED_PART - 20; size <= RMQR_JOINED_PART - 10; size++)
            expect_whole(scene, &courier, size, body_sizes[i]);
    }
    rmqr_courier_end(&courier);
    rmqr_link_destroy(&link);
    rmqr_options_free(options);
    scene_free(scene);
}

static void messages_of_either_kind_arrive_whole(void **state) {
    (void)state;
    send_sizes_around_the_limit(broker_url(), NULL);
}

static void they_do_so_over_tls_too(void **state) {
    (void)state;
    send_sizes_around_the_limit(broker_tls_url(), broker_tls_file("ca.pem").text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_of_either_kind_arrive_whole),
        cmocka_unit_test(they_do_so_over_tls_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
