/* The options as the user set them. They hold no pointer of their own, so a copy is `=`. */
#ifndef RMQR_CONFIG_OPTIONS_H
#define RMQR_CONFIG_OPTIONS_H

#include "policy/policy.h"
#include "rmqretry.h"

#define RMQR_NAME_SIZE 256 /* AMQP allows 255 bytes */

/* Unless option dlq is set, this and the main queue's name make the DLQ's. */
#define RMQR_DLQ_SUFFIX ".dlq"
#define RMQR_PATH_SIZE 4096

/* For a number whose default depends on other options. rmqr_config_init replaces it. */
#define RMQR_UNSET (-1)

#define RMQR_MAX_BINDINGS 32
#define RMQR_MAX_CODES 64
#define RMQR_MAX_TRUSTED_LOGINS 16
#define RMQR_MAX_LABELS 64

/* What errors call an option. */
typedef struct {
    char text[96];
} rmqr_label;

typedef struct {
    char exchange[RMQR_NAME_SIZE];
    char type[32];
    char routing_key[RMQR_NAME_SIZE];
} rmqr_binding;

typedef struct {
    size_t count;
    int list[RMQR_MAX_CODES];
} rmqr_codes;

typedef struct {
    enum {
        RMQR_KEY_FROM_NOTHING,
        RMQR_KEY_FROM_HEADER,
        RMQR_KEY_FROM_ROUTING_KEY,
        RMQR_KEY_FROM_CORRELATION_ID,
        RMQR_KEY_FROM_CALLBACK
    } by;
    char header[RMQR_NAME_SIZE];
    rmqr_order_callback callback;
    void *context;
} rmqr_order;

struct rmqr_options {
    rmqr_error problem;        /* the first bad value given to a setter */
    const char *worker_option; /* the name of one that was set and that an engine cannot honour */
    struct {
        char name[32];
        rmqr_label label;
    } labels[RMQR_MAX_LABELS];
    size_t label_count;
    char unread_variables[RMQR_NAME_SIZE]; /* named like ours, and not yet warned of */

    rmqr_handler handler;
    void *handler_context;
    rmqr_classifier classifier;
    void *classifier_context;
    rmqr_event_callback on_event;
    void *event_context;

    rmqr_policy policy;
    rmqr_codes poison_codes, discard_codes;
    rmqr_on_expiry on_expiry;
    char trusted_logins[RMQR_MAX_TRUSTED_LOGINS][RMQR_NAME_SIZE];
    size_t trusted_login_count;

    /* An empty name is the default. */
    char queue[RMQR_NAME_SIZE];
    char dlq[RMQR_NAME_SIZE];
    char lane_prefix[RMQR_NAME_SIZE];
    char retry_queue[RMQR_NAME_SIZE];
    char suspect_queue[RMQR_NAME_SIZE];
    char exchange[RMQR_NAME_SIZE];
    int64_t dlq_ttl_ms; /* 0 for none */
    bool declare;
    bool quorum;
    bool keep_routing_key;
    bool keep_routing_key_given; /* if not, the main queue's arguments decide */
    rmqr_binding bindings[RMQR_MAX_BINDINGS];
    size_t binding_count;

    char urls[RMQR_PATH_SIZE];
    char ca_file[RMQR_PATH_SIZE];
    char cert_file[RMQR_PATH_SIZE];
    char key_file[RMQR_PATH_SIZE];
    rmqr_connect_hook connect_hook;
    void *connect_context;
    char credentials_file[RMQR_PATH_SIZE];
    rmqr_login_callback login_callback;
    void *login_context;
    int heartbeat_s;
    int64_t network_timeout_ms;
    int64_t settle_timeout_ms;
    int64_t publish_timeout_ms;

    int threads;
    int prefetch; /* 0 to follow the work */
    int64_t memory_budget_bytes;
    int64_t handler_timeout_ms; /* 0 for none */
    int max_kept;
    bool will_keep; /* max_kept was set, so that is known before any handler has run */
    bool wait_for_broker;
    int64_t stop_timeout_ms;
    bool crash_quarantine;
    rmqr_breaker_policy breaker;
    rmqr_order order;
    int64_t consumer_timeout_ms;
    double rate; /* 0 for no limit */
};

static inline bool rmqr_is_ordered(const rmqr_options *options) {
    return options->order.by != RMQR_KEY_FROM_NOTHING;
}

/* Whether a queue with these options can run at that rate. */
rmqr_status rmqr_options_check_rate(const rmqr_options *options, double per_second,
                                    rmqr_error *error);

/* Reports NULL options, or a bad value that a setter was given. */
rmqr_status rmqr_options_check(const rmqr_options *options, rmqr_error *error);

bool rmqr_codes_have(const rmqr_codes *codes, int code);

/* True if option trusted_logins covers the login. */
bool rmqr_options_trust(const rmqr_options *options, amqp_bytes_t login);
/* The first of them that is a whole name, or NULL. */
const char *rmqr_options_likely_login(const rmqr_options *options);

/*
 * For a "%s" in any sentence that names an option, since the user may know it by another name:
 * "option threads", "ORDERS_THREADS" or "--workers". It lasts until the end of the statement.
 */
#define RMQR_OPTION(options, name) (rmqr_option_label(options, name).text)
rmqr_label rmqr_option_label(const rmqr_options *options, const char *name);

/* Warns of `unread_variables`, once there is an event callback. */
void rmqr_options_report_unread(rmqr_options *options);

#endif
