/* A publisher's messages and closed channels: which may have arrived, and which goes on trial. */
#include "core/outbox.h"
#include "core/outbox_outgoing.h"
#include "support/test.h"

enum { COUNT = 3 };

static rmqr_context context;
static rmqr_confirms confirms;
static rmqr_outbox outbox;
static rmqr_parcel parcels[COUNT];

static bool publish(rmqr_outbox *from, rmqr_publication *publication,
                    const amqp_basic_properties_t *properties) {
    (void)properties;
    rmqr_confirms_expect(from->confirms, publication);
    return true;
}

static void send_more(void) {
    outbox.open = true;
    rmqr_outbox_step(&outbox);
}

/* Puts a parcel for each of the exchanges on the wire. */
static void start(const char *first, const char *second, const char *third) {
    static const rmqr_outbox_driver driver = {.publish = publish};
    const char *exchanges[COUNT] = {first, second, third};
    rmqr_outbox_init(&outbox, &driver, &context, &confirms);
    outbox.frame_max = AMQP_DEFAULT_FRAME_SIZE;
    rmqr_list posted;
    rmqr_list_init(&posted);
    for (int i = 0; i < COUNT; i++) {
        const rmqr_content parts = rmqr_outgoing(exchanges[i], "key", NULL, amqp_empty_bytes);
        parcels[i] = (rmqr_parcel){.copy.content = rmqr_content_clone(&parts)};
        rmqr_list_append(&posted, &parcels[i].copy.publication.node);
    }
    rmqr_outbox_add_parcels(&outbox, &posted);
    send_more();
    assert_int_equal(confirms.count, COUNT);
}

static void close_channel(rmqr_status status) {
    rmqr_outbox_closed(&outbox, &(rmqr_error){status, "closed"});
    send_more();
}

static void confirm_all(void) {
    rmqr_confirms_settle(&confirms, confirms.sequence, true, true);
    send_more();
}

static void expect(rmqr_status first, rmqr_status second, rmqr_status third) {
    rmqr_outbox_clear(&outbox);
    assert_int_equal(parcels[0].result.status, first);
    assert_int_equal(parcels[1].result.status, second);
    assert_int_equal(parcels[2].result.status, third);
}

static void the_only_one_for_a_missing_exchange_is_refused(void **state) {
    (void)state;
    start("good", "missing", "good");
    close_channel(RMQR_E_NOT_FOUND);
    confirm_all();
    close_channel(RMQR_E_NOT_FOUND);
    confirm_all();
    expect(RMQR_OK, RMQR_E_REFUSED, RMQR_OK);
}

static void one_may_have_arrived_just_before_its_exchange_was_deleted(void **state) {
    (void)state;
    start("deleted", "good", "deleted");
    close_channel(RMQR_E_NOT_FOUND);
    close_channel(RMQR_E_NOT_FOUND);
    confirm_all();
    expect(RMQR_E_UNCONFIRMED, RMQR_OK, RMQR_E_UNCONFIRMED);
}

static void one_that_is_too_large_was_so_before(void **state) {
    (void)state;
    start("good", "good", "good");
    close_channel(RMQR_E_CONFLICT);
    close_channel(RMQR_E_CONFLICT);
    confirm_all();
    expect(RMQR_E_REFUSED, RMQR_OK, RMQR_OK);
}

static void one_may_have_arrived_on_a_connection_that_was_lost(void **state) {
    (void)state;
    start("deleted", "good", "good");
    rmqr_outbox_lost(&outbox, &(rmqr_error){RMQR_E_CONNECTION, "lost"});
    send_more();
    close_channel(RMQR_E_NOT_FOUND);
    close_channel(RMQR_E_NOT_FOUND);
    confirm_all();
    expect(RMQR_E_UNCONFIRMED, RMQR_OK, RMQR_OK);
}

static void a_new_exchange_goes_on_trial_after_many_others(void **state) {
    (void)state;
    rmqr_trials trials = {.patience_ms = 1000};
    for (int number = 0; number < 200; number++) {
        const rmqr_content content = {.exchange = {sizeof number, &number}};
        assert_true(rmqr_trials_delay(&trials, &content, 0));
        rmqr_trials_sent(&trials, &content, 0);
        rmqr_trials_sent(&trials, &content, 0);
        assert_false(rmqr_trials_delay(&trials, &content, 0));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_only_one_for_a_missing_exchange_is_refused),
        cmocka_unit_test(one_may_have_arrived_just_before_its_exchange_was_deleted),
        cmocka_unit_test(one_that_is_too_large_was_so_before),
        cmocka_unit_test(one_may_have_arrived_on_a_connection_that_was_lost),
        cmocka_unit_test(a_new_exchange_goes_on_trial_after_many_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
