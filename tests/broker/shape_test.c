/* What refused declares tell of a queue. */
#include "harness/scene.h"
#include "harness/users.h"
#include "topology/shape.h"

static rmqr_status learn_as(const char *url, const char *queue, rmqr_shape *shape) {
    rmqr_options *options = rmqr_options_new(url, queue);
    rmqr_link link;
    rmqr_link_init(&link, options, "test", (rmqr_listener){0});
    assert_int_equal(rmqr_link_open(&link), RMQR_OK);
    rmqr_status status = rmqr_shape_learn(&link, queue, NULL, shape, NULL);
    assert_true(rmqr_link_ok(&link));
    rmqr_link_destroy(&link);
    rmqr_options_free(options);
    return status;
}

static rmqr_shape shape_of(test_scene *scene, size_t name_length, queue_type type,
                           amqp_table_t arguments) {
    test_name name = format_name("%s%0255d", unique_name("shape").text, 0);
    name.text[name_length] = '\0';
    client_declare(scene->client, name.text, type, arguments);
    client_send(scene->client, name.text, "untouched", amqp_empty_table);
    rmqr_shape shape;
    assert_int_equal(learn_as(broker_url(), name.text, &shape), RMQR_OK);
    received *message = client_get(scene->client, name.text, PATIENCE_MS);
    assert_false(message->redelivered);
    received_free(message);
    client_delete(scene->client, name.text);
    return shape;
}

static void the_arguments_of_each_type_are_learned(void **state) {
    rmqr_shape shape = shape_of(*state, 40, QUEUE_CLASSIC,
                                TABLE(entry_text("x-dead-letter-exchange", "42"),
                                      entry_text("x-dead-letter-routing-key", "it's"),
                                      entry_bool("x-single-active-consumer", true)));
    rmqr_queue_traits traits = rmqr_shape_traits(&shape);
    assert_true(traits.known && traits.single_active && traits.dead_letters && !traits.quorum);
    assert_int_equal(traits.delivery_limit, -1);
    assert_string_equal(rmqr_shape_text(&shape, "x-dead-letter-routing-key"), "it's");

    shape = shape_of(*state, 40, QUEUE_QUORUM, TABLE(entry_int("x-delivery-limit", 3)));
    traits = rmqr_shape_traits(&shape);
    assert_true(traits.known && traits.quorum && !traits.dead_letters && !traits.single_active);
    assert_int_equal(traits.delivery_limit, 3);

    shape = shape_of(*state, 40, QUEUE_QUORUM, amqp_empty_table);
    assert_int_equal(rmqr_shape_traits(&shape).delivery_limit,
                     broker_major_version() >= 4 ? 20 : -1);
}

static void a_long_name_hides_values_but_not_the_type(void **state) {
    amqp_table_t ttl = TABLE(entry_int("x-message-ttl", 600000));
    rmqr_shape shape = shape_of(*state, 110, QUEUE_CLASSIC, ttl);
    assert_true(shape.complete);
    assert_int_equal(shape.type, RMQR_TYPE_CLASSIC);
    assert_string_equal(rmqr_shape_text(&shape, "x-message-ttl"), "600000");

    for (queue_type type = QUEUE_CLASSIC; type <= QUEUE_QUORUM; type++) {
        shape = shape_of(*state, 200, type, ttl);
        assert_false(shape.complete);
        assert_int_equal(shape.type, type == QUEUE_QUORUM ? RMQR_TYPE_QUORUM : RMQR_TYPE_CLASSIC);
        assert_true(rmqr_shape_has(&shape, "x-message-ttl"));
        assert_null(rmqr_shape_text(&shape, "x-message-ttl"));
    }
}

static void a_missing_queue_is_not_created(void **state) {
    test_scene *scene = *state;
    rmqr_shape shape;
    assert_int_equal(learn_as(broker_url(), scene->dlq.text, &shape), RMQR_E_NOT_FOUND);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), -1);
}

static void without_configure_permission_only_a_stream_is_recognised(void **state) {
    test_scene *scene = *state;
    test_name url = user_grant(unique_name("reader").text, "^$", "^$", ".*");
    scene_send(scene, "untouched");
    rmqr_shape shape;
    assert_int_equal(learn_as(url.text, scene->queue.text, &shape), RMQR_OK);
    assert_false(shape.complete);
    assert_int_equal(shape.type, RMQR_TYPE_UNKNOWN);
    assert_int_equal(shape.obstacle.status, RMQR_E_ACCESS);
    received *message = client_get(scene->client, scene->queue.text, PATIENCE_MS);
    assert_false(message->redelivered);
    received_free(message);

    amqp_queue_declare(scene->client->connection, CLIENT_CHANNEL,
                       amqp_cstring_bytes(scene->dlq.text), 0, 1, 0, 0,
                       TABLE(entry_text("x-queue-type", "stream")));
    check_reply(amqp_get_rpc_reply(scene->client->connection), "declare a stream");
    const char *urls[] = {url.text, broker_url()};
    for (int i = 0; i < 2; i++) {
        assert_int_equal(learn_as(urls[i], scene->dlq.text, &shape), RMQR_OK);
        assert_int_equal(shape.type, RMQR_TYPE_STREAM);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ONE_WAY(the_arguments_of_each_type_are_learned, WAY_WORKER),
        ONE_WAY(a_long_name_hides_values_but_not_the_type, WAY_WORKER),
        ONE_WAY(a_missing_queue_is_not_created, WAY_WORKER),
        ONE_WAY(without_configure_permission_only_a_stream_is_recognised, WAY_WORKER),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
