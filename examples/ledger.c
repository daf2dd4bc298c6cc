/*
 * Applies each payment, {"id": "P-1", "account": "ada", "cents": 1250}, to PostgreSQL exactly once,
 * and publishes its receipt at least once, whichever process dies. The payment's id, its effect and
 * its receipt are stored in one transaction: see ledger.sql. A duplicate changes nothing, and sends
 * the stored receipt again. ledger.service runs it under systemd.
 *
 *     cc ledger.c $(pkg-config --cflags --libs rmqretry libpq)
 *     export RMQRETRY_URL=amqp://localhost PGHOST=localhost PGDATABASE=ledger
 *     psql -f ledger.sql && ./a.out PAYMENT_QUEUE EXISTING_RECEIPT_QUEUE
 */
#include <err.h>
#include <libpq-fe.h>
#include <pthread.h>
#include <rmqretry.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BAD_PAYMENT = 1, DATABASE_TROUBLE = 2 };
enum { MOST_IN_A_BATCH = 256 };

static rmqr_worker *worker;
static const char *receipt_queue;
static int kept[2]; /* a pipe of pointers to messages, from the handler to the writer */

/* Only the writer's thread uses these. */
static PGconn *db;
static int failure; /* of the transaction in hand, or 0 */
static char reason[512];

static void stop(int signal_number) {
    (void)signal_number;
    rmqr_worker_stop(worker);
}

/*
 * The PG* variables say where. The ack follows the commit, so the commit must be on disk. If this
 * host dies in a transaction, the server must end that, or its locks would stop the other ledgers.
 */
static void connect_if_needed(void) {
    if (PQstatus(db) == CONNECTION_OK)
        return;
    PQfinish(db);
    db = PQconnectdb("connect_timeout=10 keepalives_idle=10 tcp_user_timeout=30000 "
                     "options='-c synchronous_commit=on -c statement_timeout=10s "
                     "-c idle_in_transaction_session_timeout=5s'");
}

/*
 * Bad data (22), a violated constraint (23) and a value past a limit (54) would fail again. A
 * deadlock (40), a full disk (53) and a lost connection (08, 57, or no SQLSTATE at all) may pass.
 */
static int classify(const char *sqlstate) {
    if (!sqlstate)
        return DATABASE_TROUBLE;
    bool lasting = strncmp(sqlstate, "22", 2) == 0 || strncmp(sqlstate, "23", 2) == 0 ||
                   strncmp(sqlstate, "54", 2) == 0;
    return lasting ? BAD_PAYMENT : DATABASE_TROUBLE;
}

/* Notes the transaction's first failure. */
static PGresult *checked(PGresult *result) {
    ExecStatusType status = PQresultStatus(result);
    if (!failure && status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK) {
        const char *brief = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
        snprintf(reason, sizeof reason, "%s", brief ? brief : PQerrorMessage(db));
        failure = classify(PQresultErrorField(result, PG_DIAG_SQLSTATE));
    }
    return result;
}

static void execute(const char *sql) { PQclear(checked(PQexec(db, sql))); }

/* Returns the payment's follow-ups. A body has no NUL at its end, so it is passed as binary. */
static PGresult *apply(const rmqr_message *payment) {
    amqp_bytes_t body = rmqr_message_body(payment);
    const char *value = body.len ? body.bytes : "";
    int length = (int)body.len;
    int binary = 1;
    return checked(PQexecParams(db, "SELECT * FROM apply_payment($1::text::jsonb)", 1, NULL, &value,
                                &length, &binary, 0));
}

static void emit(rmqr_message *payment, const PGresult *follow_ups) {
    for (int row = 0; row < PQntuples(follow_ups); row++) {
        amqp_basic_properties_t properties = {
            ._flags = AMQP_BASIC_MESSAGE_ID_FLAG,
            .message_id = amqp_cstring_bytes(PQgetvalue(follow_ups, row, 0))};
        rmqr_emit(payment, "", receipt_queue, &properties,
                  amqp_cstring_bytes(PQgetvalue(follow_ups, row, 1)));
    }
}

/* Commits the whole batch and emits its follow-ups, or sets `failure` and does neither. */
static void commit(rmqr_message **batch, size_t count) {
    PGresult *follow_ups[MOST_IN_A_BATCH];
    size_t applied = 0;
    failure = 0;
    connect_if_needed();
    /* Batches lock accounts in any order, so several ledgers take turns rather than deadlock. */
    execute("BEGIN; SELECT pg_advisory_xact_lock(hashtext('ledger'))");
    while (applied < count && !failure) {
        follow_ups[applied] = apply(batch[applied]);
        applied++;
    }
    execute(failure ? "ROLLBACK" : "COMMIT");
    for (size_t i = 0; i < applied; i++) {
        if (!failure)
            emit(batch[i], follow_ups[i]);
        PQclear(follow_ups[i]);
    }
}

/* A bad payment must fail alone, so a batch that has one is tried again one payment at a time. */
static void write_batch(rmqr_message **batch, size_t count) {
    commit(batch, count);
    bool singly = failure == BAD_PAYMENT && count > 1;
    for (size_t i = 0; i < count; i++) {
        if (singly)
            commit(&batch[i], 1);
        if (failure == DATABASE_TROUBLE) /* the rest share this failure, without each waiting */
            singly = false;
        int code = failure ? rmqr_fail(batch[i], failure, "%s", reason) : 0;
        rmqr_message_finish(batch[i], code);
    }
}

static void prune(void) {
    failure = 0;
    if (PQstatus(db) == CONNECTION_OK)
        execute("CALL prune_inbox()");
    if (failure)
        warnx("cannot prune the inbox: %s", reason);
}

/* A batch is whatever arrived during the last commit, so a lone payment waits for nothing. */
static void *write_batches(void *unused) {
    rmqr_message *batch[MOST_IN_A_BATCH];
    ssize_t size;
    while ((size = read(kept[0], batch, sizeof batch)) != 0) {
        if (size > 0)
            write_batch(batch, (size_t)size / sizeof(rmqr_message *));
        prune();
    }
    PQfinish(db);
    return unused;
}

static int handle(rmqr_message *message, void *context) {
    (void)context;
    rmqr_message_keep(message);
    if (write(kept[1], &message, sizeof(rmqr_message *)) < 0)
        err(1, "cannot pass a payment to the writer");
    return 0;
}

int main(int argc, char **argv) {
    if (argc != 3)
        errx(2, "usage: RMQRETRY_URL=amqp://HOST ledger PAYMENT_QUEUE RECEIPT_QUEUE");
    receipt_queue = argv[2];
    pthread_t writer;
    if (pipe(kept) != 0 || pthread_create(&writer, NULL, write_batches, NULL) != 0)
        errx(1, "cannot start the writer");

    rmqr_error error;
    rmqr_options *options = rmqr_options_new(getenv("RMQRETRY_URL"), argv[1]);
    rmqr_options_set_handler(options, handle, NULL);
    rmqr_options_add_poison_code(options, BAD_PAYMENT);
    rmqr_options_set_max_kept(options, MOST_IN_A_BATCH);
    /* Whole batches fail at once, so without this an outage would soon dead-letter the backlog. */
    rmqr_options_set_breaker_failures(options, 10);
    rmqr_options_set_wait_for_broker(options, true);
    rmqr_options_set_event_callback(options, rmqr_log_text, stderr);
    worker = rmqr_worker_new(options, &error);
    rmqr_options_free(options);
    if (!worker)
        errx(1, "%s", error.text);

    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    /* After a failure the writer may still be busy, so exit without waiting for it. */
    if (rmqr_worker_run(worker, &error) != RMQR_OK)
        errx(1, "%s", error.text);
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    close(kept[1]);
    pthread_join(writer, NULL);
    rmqr_worker_free(worker);
    return 0;
}
