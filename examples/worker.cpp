/* c++ -std=c++17 worker.cpp $(pkg-config --cflags --libs rmqretry) && ./a.out QUEUE */
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <rmqretry.hpp>
#include <string>

/* Stops a worker on SIGINT and SIGTERM, for as long as this object lives. */
struct stop_on_signals {
    static inline std::atomic<rmqr_worker *> target;
    explicit stop_on_signals(rmqr_worker *worker) {
        target = worker;
        for (int number : {SIGINT, SIGTERM})
            std::signal(number, [](int) { rmqr_worker_stop(target); });
    }
    ~stop_on_signals() { target = nullptr; }
};

int main(int argc, char **argv) try {
    if (argc != 2) {
        std::cerr << "usage: worker QUEUE\n";
        return 2;
    }
    rmqr::options options(std::getenv("RMQRETRY_URL"), argv[1]);
    options.set_handler([](rmqr::message message) {
        int quantity = std::stoi(std::string(message.body()));
        std::cout.clear();
        std::cout << "got an order for " << quantity << std::endl;
        if (!std::cout)
            throw std::runtime_error("cannot record the order");
    });
    /* No retry will make a number of that body. Anything else is retried with backoff. */
    options.set_classifier([](rmqr::message, const rmqr::failure &failure) {
        if (failure.is<std::invalid_argument>() || failure.is<std::out_of_range>())
            return RMQR_POISON;
        return RMQR_TRANSIENT;
    });
    options.set_event_callback([](const rmqr_event &event) { std::clog << event.text << '\n'; });

    rmqr::worker worker(options);
    stop_on_signals signals(worker);
    worker.run();
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
