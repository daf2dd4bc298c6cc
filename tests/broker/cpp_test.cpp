/* rmqretry.hpp: what becomes of exceptions, and how long callbacks live. */
#include <rmqretry.hpp>

#include <functional>
#include <future>
#include <map>
#include <optional>
#include <string>

#include <setjmp.h>
#include <stdarg.h>
extern "C" {
#include <cmocka.h>

#include "support/broker.h"
#include "support/client.h"
#include "support/wait.h"
}

namespace {

struct bad_order : std::invalid_argument {
    using invalid_argument::invalid_argument;
};

/* A worker that runs until each of its messages is a dead letter. */
struct scene {
    test_name queue = unique_name("cpp");
    rmqr::options options{broker_url(), queue.text};
    std::map<std::string, std::string> dead; /* by body, as "class: reason" */
    std::optional<rmqr::worker> worker;

    void start(const std::vector<const char *> &bodies) {
        rmqr_options_set_retries(options, 1);
        rmqr_options_set_delay_ms(options, 10);
        options.set_event_callback([this, count = bodies.size()](const rmqr_event &event) {
            if (event.type == RMQR_EVENT_DEAD_LETTERED)
                dead[std::string(rmqr::view(rmqr_message_body(event.message)))] =
                    std::string(event.failure_class) + ": " + rmqr_message_reason(event.message);
            if (dead.size() == count)
                worker->stop();
            throw std::runtime_error("every event callback throws");
        });
        worker.emplace(options);
        test_client *client = client_connect(nullptr);
        for (const char *body : bodies)
            client_send(client, queue.text, body, amqp_empty_table);
        client_close(client);
    }
};

int fail_as_the_body_says(rmqr::message message) {
    if (message.body() == "derived")
        throw bad_order("100%s bad");
    if (message.body() == "other")
        throw std::runtime_error("the database is away");
    if (message.body() == "number")
        throw 7;
    return rmqr_fail(message, 42, "no exception");
}

void exceptions_are_failures_that_are_judged_by_type(void **) {
    scene s;
    s.options.set_handler(fail_as_the_body_says);
    s.options.set_classifier([](rmqr::message, const rmqr::failure &failure) {
        bool poison = failure.is<std::logic_error>() || failure.is<int>() ||
                      (failure.code == 42 && !failure.exception);
        return poison ? RMQR_POISON : RMQR_TRANSIENT;
    });
    s.start({"derived", "other", "number", "code"});
    s.worker->run();
    assert_string_equal(s.dead["derived"].c_str(), "poison: 100%s bad");
    assert_string_equal(s.dead["other"].c_str(), "exhausted: the database is away");
    assert_string_equal(s.dead["number"].c_str(),
                        "poison: an exception that is not a std::exception");
    assert_string_equal(s.dead["code"].c_str(), "poison: no exception");
}

void a_classifier_that_throws_means_a_retry(void **) {
    scene s;
    s.options.set_handler(fail_as_the_body_says);
    s.options.set_classifier([](rmqr::message, const rmqr::failure &) -> rmqr_verdict {
        throw std::runtime_error("no idea");
    });
    s.start({"derived"});
    s.worker->run();
    assert_string_equal(s.dead["derived"].c_str(),
                        "exhausted: 100%s bad (and the classifier threw: no idea)");
}

void callbacks_live_as_long_as_the_worker(void **) {
    scene s;
    auto text = std::make_shared<std::string>("still here");
    std::weak_ptr<std::string> watch = text;
    s.options.set_handler(
        [text = std::move(text)](rmqr::message) { throw std::runtime_error(*text); });
    s.start({"order"});
    { rmqr::options gone = std::move(s.options); }
    assert_false(watch.expired());
    s.worker->run();
    assert_string_equal(s.dead["order"].c_str(), "exhausted: still here");
    s.worker.reset();
    assert_true(watch.expired());
}

void an_added_queue_keeps_its_handler_alive(void **) {
    scene s;
    s.options.set_handler([](rmqr::message) { throw std::runtime_error("the first queue"); });
    s.start({"order"});
    test_name refunds = unique_name("cpp");
    auto text = std::make_shared<std::string>("refund");
    std::weak_ptr<std::string> watch = text;
    {
        rmqr::options added(nullptr, refunds.text);
        added.set_handler([text = std::move(text)](rmqr::message) {});
        s.worker->add_queue(added);
    }
    assert_false(watch.expired());
    s.worker->run();
    assert_string_equal(s.dead["order"].c_str(), "exhausted: the first queue");
}

void a_handler_that_timed_out_outlives_its_worker(void **) {
    std::promise<void> release;
    auto token = std::make_shared<int>();
    const std::weak_ptr<int> watch = token;
    {
        scene s;
        rmqr_options_set_handler_timeout_ms(s.options, 500);
        s.options.set_handler([token = std::move(token), released = release.get_future().share()](
                                  rmqr::message) { std::shared_future<void>(released).wait(); });
        s.start({"hangs"});
        s.worker->run();
    }
    assert_false(watch.expired());
    release.set_value();
    WAIT_UNTIL(watch.expired(), PATIENCE_MS);
}

void a_kept_message_always_gets_a_result(void **) {
    scene s;
    std::vector<std::future<void>> later;
    s.options.set_handler([&](rmqr::message message) {
        rmqr::kept_message kept(message);
        if (message.body() == "dropped")
            throw std::runtime_error("before the hand-over");
        later.push_back(std::async(std::launch::async, [kept = std::move(kept)]() mutable {
            kept.finish(fail_as_the_body_says);
        }));
    });
    s.options.set_classifier([](rmqr::message, const rmqr::failure &failure) {
        return failure.is<bad_order>() ? RMQR_POISON : RMQR_TRANSIENT;
    });
    s.start({"derived", "dropped"});
    s.worker->run();
    assert_string_equal(s.dead["derived"].c_str(), "poison: 100%s bad");
    assert_string_equal(s.dead["dropped"].c_str(),
                        "exhausted: a kept message was destroyed before it was finished");
}

void assert_throws(const std::function<void()> &call, rmqr_status status, const char *text) {
    std::optional<rmqr::error> caught;
    try {
        call();
    } catch (const rmqr::error &error) {
        caught = error;
    }
    assert_int_equal(caught ? caught->status() : RMQR_OK, status);
    assert_true(caught && std::string(caught->what()).find(text) != std::string::npos);
}

void library_errors_are_thrown(void **) {
    scene s;
    assert_throws([&] { rmqr::worker worker(s.options); }, RMQR_E_INVALID, "handler");
    assert_throws([&] { rmqr::engine engine(s.options); }, RMQR_E_NOT_FOUND, s.queue.text);

    assert_throws([&] { rmqr::consumer consumer(s.options); }, RMQR_E_INVALID, "handler");
    s.options.set_handler([](rmqr::message) {});
    assert_throws([&] { rmqr::worker(s.options).add_queue(s.options); }, RMQR_E_INVALID,
                  s.queue.text);

    s.options.set_login_callback([](rmqr_login *) { throw std::runtime_error("no token"); });
    assert_throws([&] { rmqr::engine engine(s.options); }, RMQR_E_CONNECTION, "no token");

    rmqr::options hooked(nullptr, s.queue.text);
    hooked.set_connect_hook([](const amqp_table_t &) -> amqp_connection_state_t {
        throw std::runtime_error("the vault is sealed");
    });
    assert_throws([&] { rmqr::engine engine(hooked); }, RMQR_E_CONNECTION, "the vault is sealed");
}

void a_publisher_throws_or_calls_back(void **) {
    const test_name queue = unique_name("cpp");
    test_client *client = client_connect(nullptr);
    client_declare(client, queue.text, QUEUE_CLASSIC, amqp_empty_table);
    const auto results = std::make_shared<std::vector<rmqr_status>>();
    {
        rmqr::publisher publisher(rmqr::options(broker_url(), nullptr));
        const auto record = [results](const rmqr_error &result) {
            results->push_back(result.status);
            throw std::runtime_error("dropped");
        };
        publisher.publish("", queue.text, "waited for");
        assert_throws([&] { publisher.publish("amq.direct", queue.text, "lost"); },
                      RMQR_E_UNROUTABLE, queue.text);
        assert_throws([&] { publisher.publish_async("", queue.text, "", record, nullptr, 64); },
                      RMQR_E_INVALID, "flag");
        publisher.publish_async("amq.direct", queue.text, "lost", record);
        assert_int_equal(publisher.flush(-1), 0);
        publisher.publish_async("", queue.text, "left to the destructor", record);
    }
    assert_true((*results == std::vector{RMQR_E_UNROUTABLE, RMQR_OK}));
    assert_int_equal(results.use_count(), 1);
    assert_int_equal(rmqr::publisher(rmqr::options(broker_url(), nullptr)).close(0), 0);
    assert_int_equal(client_depth(client, queue.text), 2);
    client_delete(client, queue.text);
    client_close(client);
}

void a_classifier_and_a_handler_can_discard(void **) {
    rmqr::options options(nullptr, "orders");
    options.set_handler([](rmqr::message message) {
        if (message.body() == "stale")
            return rmqr_discard(message, "stale");
        throw bad_order("a duplicate");
    });
    options.set_classifier([](rmqr::message, const rmqr::failure &failure) {
        return failure.is<bad_order>() ? RMQR_DISCARD : RMQR_POISON;
    });
    rmqr_kit *kit = rmqr_kit_new(options, nullptr);
    for (const char *body : {"stale", "a duplicate"}) {
        rmqr_kit_publish(kit, "", "orders", nullptr, rmqr::bytes(body), nullptr);
        const rmqr_kit_result *result = rmqr_kit_next(kit);
        assert_int_equal(result->outcome, RMQR_DONE);
        assert_string_equal(result->reason, body);
    }
    rmqr_kit_free(kit);
}

void a_lambda_gives_the_key(void **) {
    rmqr::options options(nullptr, "orders");
    std::string successes;
    options.set_order_callback([](rmqr::message message) {
        if (message.body() == "??")
            throw std::runtime_error("no key");
        return std::string(100, message.body()[0]);
    });
    options.set_handler([&](rmqr::message message) {
        if (message.body() == "a1" && rmqr_message_attempt(message) == 1)
            throw std::runtime_error("not yet");
        successes += message.body();
    });
    rmqr_kit *kit = rmqr_kit_new(options, nullptr);
    for (const char *body : {"a1", "a2", "??", "b1"})
        rmqr_kit_publish(kit, "", "orders", nullptr, rmqr::bytes(body), nullptr);
    while (rmqr_kit_next(kit))
        continue;
    rmqr_kit_free(kit);
    assert_string_equal(successes.c_str(), "??b1a1a2");
}

} // namespace

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(exceptions_are_failures_that_are_judged_by_type),
        cmocka_unit_test(a_classifier_that_throws_means_a_retry),
        cmocka_unit_test(callbacks_live_as_long_as_the_worker),
        cmocka_unit_test(an_added_queue_keeps_its_handler_alive),
        cmocka_unit_test(a_handler_that_timed_out_outlives_its_worker),
        cmocka_unit_test(a_kept_message_always_gets_a_result),
        cmocka_unit_test(library_errors_are_thrown),
        cmocka_unit_test(a_publisher_throws_or_calls_back),
        cmocka_unit_test(a_classifier_and_a_handler_can_discard),
        cmocka_unit_test(a_lambda_gives_the_key),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
