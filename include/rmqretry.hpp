/*
 * rmqretry for C++17: objects that free themselves, lambdas as callbacks, and exceptions.
 * SPDX-License-Identifier: MIT
 *
 * Each class converts to its C pointer, so you can pass it to any function of rmqretry.h:
 *
 *     rmqr::options options(url, "orders");
 *     rmqr_options_set_threads(options, 8);
 *     options.set_handler([&](rmqr::message message) { store(parse(message.body())); });
 *     rmqr::worker(options).run();
 *
 * A method blocks, and may be used from threads, just as its C function does. Where that function
 * fails, the method throws rmqr::error. No exception from a callback that is set here reaches the C
 * library.
 */
#ifndef RMQRETRY_HPP
#define RMQRETRY_HPP

#include "rmqretry.h"

#include <cstdio>
#include <exception>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace rmqr {

/* What a library call throws. */
class error : public std::runtime_error {
  public:
    explicit error(const rmqr_error &cause) : runtime_error(cause.text), status_(cause.status) {}
    rmqr_status status() const noexcept { return status_; }

  private:
    rmqr_status status_;
};

/* These two conversions copy nothing, so the result lives only as long as the argument's data. */
inline std::string_view view(amqp_bytes_t bytes) noexcept {
    return {static_cast<const char *>(bytes.bytes), bytes.len};
}

inline amqp_bytes_t bytes(std::string_view text) noexcept {
    return {text.size(), const_cast<char *>(text.data())};
}

/* A delivery that a callback borrows. */
class message {
  public:
    explicit message(rmqr_message *pointer) noexcept : pointer_(pointer) {}
    operator rmqr_message *() const noexcept { return pointer_; }
    std::string_view body() const noexcept { return view(rmqr_message_body(pointer_)); }

  private:
    rmqr_message *pointer_;
};

/* The error code of a handler that threw. You can pass it to rmqr_options_add_rule. */
inline constexpr int exception_code = -1000;

/* The failure that a classifier is asked about. */
struct failure {
    int code;                     /* what the handler returned, or exception_code */
    std::exception_ptr exception; /* null unless it threw */

    /* Whether the handler threw an Exception, or something derived from it. */
    template <class Exception> bool is() const noexcept {
        try {
            if (exception)
                std::rethrow_exception(exception);
        } catch (const Exception &) {
            return true;
        } catch (...) {
            return false;
        }
        return false;
    }
};

namespace detail {

/* Carries an exception from a handler to its classifier, which runs next on the same thread. */
inline thread_local std::exception_ptr thrown;
/* Whether the running handler has kept its message, which may then be another thread's. */
inline thread_local bool was_kept;

/* Call it only inside a catch block, which keeps the text alive. */
inline const char *what() noexcept {
    try {
        throw;
    } catch (const std::exception &exception) {
        return exception.what();
    } catch (...) {
        return "an exception that is not a std::exception";
    }
}

/* Only inside a catch block. */
inline int fail_by_exception(rmqr_message *pointer) noexcept {
    thrown = std::current_exception();
    return rmqr_fail(pointer, exception_code, "%s", what());
}

/* Only inside a catch block. */
inline rmqr_status describe_exception(rmqr_error *cause) noexcept {
    std::snprintf(cause->text, sizeof cause->text, "%s", what());
    return cause->status = RMQR_E_CONNECTION;
}

template <class Handler> int handle(rmqr_message *pointer, void *context) noexcept {
    using result = std::invoke_result_t<Handler &, message>;
    static_assert(std::is_void_v<result> || std::is_same_v<result, int>,
                  "a handler returns nothing, or an int that is 0 for success");
    Handler &handler = *static_cast<Handler *>(context);
    thrown = nullptr;
    was_kept = false;
    try {
        if constexpr (std::is_void_v<result>)
            return handler(message(pointer)), 0;
        else
            return handler(message(pointer));
    } catch (...) {
        return was_kept ? exception_code : fail_by_exception(pointer);
    }
}

/* A handler that has timed out may still run when its worker is freed, so each run shares it. */
template <class Handler>
struct shared_handler : std::enable_shared_from_this<shared_handler<Handler>> {
    explicit shared_handler(Handler &&from) : handler(std::move(from)) {}
    static int run(rmqr_message *pointer, void *context) noexcept {
        const auto self = static_cast<shared_handler *>(context)->weak_from_this().lock();
        return handle<Handler>(pointer, &self->handler);
    }
    Handler handler;
};

template <class Classifier>
rmqr_verdict classify(rmqr_message *pointer, int code, void *context) noexcept {
    const failure failed{code, code == exception_code ? std::exchange(thrown, nullptr) : nullptr};
    try {
        return (*static_cast<Classifier *>(context))(message(pointer), failed);
    } catch (...) {
        [[maybe_unused]] int same = rmqr_fail(pointer, code, "%s (and the classifier threw: %s)",
                                              rmqr_message_reason(pointer), what());
        return RMQR_TRANSIENT;
    }
}

template <class Callback> amqp_bytes_t key_of(const rmqr_message *pointer, void *context) noexcept {
    static thread_local std::string key;
    try {
        key = (*static_cast<Callback *>(context))(message(const_cast<rmqr_message *>(pointer)));
    } catch (...) {
        key.clear();
    }
    return bytes(key);
}

template <class Callback> void notify(const rmqr_event *event, void *context) noexcept {
    try {
        (*static_cast<Callback *>(context))(*event);
    } catch (...) { // NOLINT(bugprone-empty-catch): this callback is where it would be reported
    }
}

template <class Hook>
amqp_connection_state_t connect(const amqp_table_t *client_properties, rmqr_error *cause,
                                void *context) noexcept {
    try {
        return (*static_cast<Hook *>(context))(*client_properties);
    } catch (...) {
        describe_exception(cause);
        return nullptr;
    }
}

template <class Callback>
rmqr_status log_in(rmqr_login *login, rmqr_error *cause, void *context) noexcept {
    try {
        (*static_cast<Callback *>(context))(login);
        return RMQR_OK;
    } catch (...) {
        return describe_exception(cause);
    }
}

template <class Callback> void report(const rmqr_error *result, void *context) noexcept {
    const std::unique_ptr<Callback> callback(static_cast<Callback *>(context));
    try {
        (*callback)(*result);
    } catch (...) { // NOLINT(bugprone-empty-catch): there is no caller to throw it to
    }
}

/* Every message has a timeout of its own, so this wait ends. */
inline void close_publisher(rmqr_publisher *pointer) noexcept { rmqr_publisher_close(pointer, -1); }

/* Owns a C object, and keeps its callbacks alive until that object has been freed. */
template <class Object, void (*free_object)(Object *)> class owner {
  public:
    owner(owner &&) noexcept = default;
    /* Swaps, so that the old C object is also freed before its callbacks are. */
    owner &operator=(owner &&other) noexcept {
        callbacks_.swap(other.callbacks_);
        object_.swap(other.object_);
        return *this;
    }
    operator Object *() const noexcept { return object_.get(); }

  protected:
    explicit owner(Object *object) noexcept : object_(object, free_object) {}

    template <class Options>
    owner(Object *(*create)(const rmqr_options *, rmqr_error *), const Options &options)
        : object_(nullptr, free_object) {
        rmqr_error cause{};
        share_callbacks(options);
        object_.reset(create(options, &cause));
        if (!object_)
            throw error(cause);
    }

    Object *release() noexcept { return object_.release(); }

    template <class Callback> void *keep(Callback callback) {
        return callbacks_.emplace_back(std::make_shared<Callback>(std::move(callback))).get();
    }

    template <class Options> void share_callbacks(const Options &options) {
        callbacks_.insert(callbacks_.end(), options.callbacks_.begin(), options.callbacks_.end());
    }

  private:
    template <class Other, void (*)(Other *)> friend class owner;
    std::vector<std::shared_ptr<void>> callbacks_;
    std::unique_ptr<Object, void (*)(Object *)> object_;
};

} // namespace detail

/*
 * As rmqr_message_keep, for a handler that may throw. If this object is destroyed before `finish`,
 * the message fails as transient, so it is never left waiting. Under rmqr_dispatch the constructor
 * throws.
 */
class kept_message {
  public:
    explicit kept_message(message delivery) : pointer_(nullptr, abandon) {
        if (!rmqr_message_keep(delivery))
            throw error({RMQR_E_INVALID, "a message cannot be kept under rmqr_dispatch"});
        pointer_.reset(delivery);
        detail::was_kept = true;
    }
    message get() const noexcept { return message(pointer_.get()); }

    /* Runs `rest` as a handler, on this thread, and gives the message its result. Call it once. */
    template <class Handler> void finish(Handler rest) noexcept {
        rmqr_message *pointer = pointer_.release();
        const bool outer = detail::was_kept;
        rmqr_message_finish(pointer, detail::handle<Handler>(pointer, &rest));
        detail::was_kept = outer;
    }

  private:
    static void abandon(rmqr_message *pointer) noexcept {
        detail::thrown = nullptr;
        rmqr_message_finish(pointer,
                            rmqr_fail(pointer, exception_code,
                                      "a kept message was destroyed before it was finished"));
    }
    std::unique_ptr<rmqr_message, void (*)(rmqr_message *)> pointer_;
};

/*
 * A consumer, engine, publisher or worker made from these options shares their callbacks, so you
 * may then change or destroy the options. An object that you create from them with a C function
 * does not share the callbacks, and must not outlive the options.
 */
class options : public detail::owner<rmqr_options, rmqr_options_free> {
  public:
    options(const char *url, const char *queue) noexcept : owner(rmqr_options_new(url, queue)) {}

    /*
     * The handler is void(message), or int(message) as in C. An exception is a failure, and its
     * what() is the reason. With several threads, they all call this one object.
     */
    template <class Handler> void set_handler(Handler handler) {
        using shared = detail::shared_handler<Handler>;
        rmqr_options_set_handler(*this, shared::run, keep(shared(std::move(handler))));
    }

    /* rmqr_verdict(message, const failure &). If it throws, the failure is transient. */
    template <class Classifier> void set_classifier(Classifier classifier) {
        rmqr_options_set_classifier(*this, detail::classify<Classifier>,
                                    keep(std::move(classifier)));
    }

    /* std::string(message), or a view. If it throws, the message has no key. */
    template <class Callback> void set_order_callback(Callback callback) {
        rmqr_options_set_order_callback(*this, detail::key_of<Callback>, keep(std::move(callback)));
    }

    /* void(const rmqr_event &). What it throws is dropped. */
    template <class Callback> void set_event_callback(Callback callback) {
        rmqr_options_set_event_callback(*this, detail::notify<Callback>, keep(std::move(callback)));
    }

    /* void(rmqr_login *). It fails by throwing. */
    template <class Callback> void set_login_callback(Callback callback) {
        rmqr_options_set_login_callback(*this, detail::log_in<Callback>, keep(std::move(callback)));
    }

    /* amqp_connection_state_t(const amqp_table_t &client_properties). It fails by throwing. */
    template <class Hook> void set_connect_hook(Hook hook) {
        rmqr_options_set_connect_hook(*this, detail::connect<Hook>, keep(std::move(hook)));
    }
};

/* For a librabbitmq loop of your own. The constructor blocks to connect, or throws. */
class consumer : public detail::owner<rmqr_consumer, rmqr_consumer_free> {
  public:
    explicit consumer(const options &from) : owner(rmqr_consumer_new, from) {}
};

/* For an event loop, or another AMQP client. The constructor blocks to connect, or throws. */
class engine : public detail::owner<rmqr_engine, rmqr_engine_free> {
  public:
    explicit engine(const options &from) : owner(rmqr_engine_new, from) {}
};

/* Its destructor waits until every message has ended. To wait less, call `close`. */
class publisher : public detail::owner<rmqr_publisher, detail::close_publisher> {
  public:
    /* Blocks to connect, or throws. */
    explicit publisher(const options &from) : owner(rmqr_publisher_new, from) {}

    /* Blocks. Returns once the broker has confirmed the message, and otherwise throws. */
    void publish(const char *exchange, const char *routing_key, std::string_view body,
                 const amqp_basic_properties_t *properties = nullptr, unsigned flags = 0) {
        rmqr_error cause{};
        if (rmqr_publish(*this, exchange, routing_key, properties, bytes(body), flags, &cause))
            throw error(cause);
    }

    /*
     * The callback is void(const rmqr_error &result), and what it throws is dropped. It is called
     * once, unless this method throws.
     */
    template <class Callback>
    void publish_async(const char *exchange, const char *routing_key, std::string_view body,
                       Callback callback, const amqp_basic_properties_t *properties = nullptr,
                       unsigned flags = 0) {
        auto kept = std::make_unique<Callback>(std::move(callback));
        rmqr_error cause{};
        if (rmqr_publish_async(*this, exchange, routing_key, properties, bytes(body), flags,
                               detail::report<Callback>, kept.get(), &cause))
            throw error(cause);
        [[maybe_unused]] Callback *freed_after_its_call = kept.release();
    }

    /* Both return how many messages were left. After `close`, you may only destroy this object. */
    std::size_t flush(int64_t timeout_ms) noexcept {
        return rmqr_publisher_flush(*this, timeout_ms);
    }
    std::size_t close(int64_t timeout_ms) noexcept {
        return rmqr_publisher_close(release(), timeout_ms);
    }
};

class worker : public detail::owner<rmqr_worker, rmqr_worker_free> {
  public:
    /* Blocks to connect, or throws. */
    explicit worker(const options &from) : owner(rmqr_worker_new, from) {}

    /* As rmqr_worker_add_queue. The worker keeps the callbacks of these options alive too. */
    const rmqr_engine *add_queue(const options &from) {
        rmqr_error cause{};
        share_callbacks(from);
        if (const rmqr_engine *added = rmqr_worker_add_queue(*this, from, &cause))
            return added;
        throw error(cause);
    }

    /* Blocks. Returns after a clean stop, and otherwise throws. */
    void run() {
        rmqr_error cause{};
        if (rmqr_worker_run(*this, &cause) != RMQR_OK)
            throw error(cause);
    }

    /* Safe in a signal handler, and on any thread. */
    void stop() noexcept { rmqr_worker_stop(*this); }
};

} // namespace rmqr

#endif
