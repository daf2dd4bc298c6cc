#include "core/channel.h"

#include "core/inbox.h"

void rmqr_channel_init(rmqr_channel *channel, rmqr_inbox *inbox) {
    *channel = (rmqr_channel){.inbox = inbox, .number = channel->number};
    rmqr_list_init(&channel->unacked);
    rmqr_list_init(&channel->safe);
}

static void act(rmqr_channel *channel, rmqr_action action) {
    rmqr_core *core = channel->inbox->core;
    if (action.kind <= RMQR_DO_CLOSE) {
        channel->awaited++;
        channel->asked = action.kind;
        channel->asked_mark = action.mark;
        /* A silence counts from the first request that it leaves unanswered. */
        if (!core->unanswered)
            core->heard_at_ms = core->now_ms;
        core->unanswered = true;
    }
    if (action.kind == RMQR_DO_CONSUME)
        channel->has_consumed = true;
    action.channel = channel;
    action.inbox = channel->inbox;
    core->driver->act(core, &action);
}

void rmqr_channel_do(rmqr_channel *channel, rmqr_action action) {
    if (channel->state == RMQR_CHANNEL_CLOSED) {
        channel->state = RMQR_CHANNEL_OPEN;
        act(channel, (rmqr_action){.kind = RMQR_DO_OPEN});
    }
    act(channel, action);
}

void rmqr_channel_lost(rmqr_channel *channel) {
    rmqr_inbox *inbox = channel->inbox;
    rmqr_subscription *subscription = &inbox->subscription;
    rmqr_suspects *suspects = &inbox->core->suspects;
    bool gives_back = !rmqr_list_empty(&channel->unacked);
    while (!rmqr_list_empty(&channel->unacked))
        rmqr_inbox_orphan(rmqr_unacked_at(channel->unacked.next));
    if (channel == &suspects->channel) {
        /* A missing mark closes this channel just after a crash, which must not be excused. */
        gives_back =
            !channel->asked_mark && (gives_back || suspects->phase >= RMQR_SUSPECTS_FETCHING);
        suspects->phase = RMQR_SUSPECTS_IDLE;
        inbox->core->solitude.wanted = false;
    } else {
        gives_back |= channel->last_tag > 0 || subscription->confirmed;
        subscription->consumer = subscription->replaced = 0;
        subscription->prefetch = 0;
        subscription->confirmed = false;
        subscription->holding_at_ms = RMQR_NEVER;
        rmqr_quarantine_lost(&inbox->quarantine);
        rmqr_tally_lost(&inbox->tally);
    }
    if (gives_back)
        inbox->quarantine.excused_until_ms = RMQR_NEVER;
    if (inbox->tally.phase == RMQR_TALLY_CUT_SHORT)
        inbox->quarantine.excused_until_ms = 0;
    rmqr_channel_init(channel, inbox);
}

void rmqr_channel_abandon(rmqr_channel *channel) {
    /* Deliveries may be on their way, even before a consumer is confirmed or after its cancel. */
    if (channel->has_consumed)
        channel->inbox->quarantine.excused_until_ms = RMQR_NEVER;
    rmqr_channel_lost(channel);
}

void rmqr_channel_close(rmqr_channel *channel) {
    rmqr_channel_abandon(channel);
    act(channel, (rmqr_action){.kind = RMQR_DO_CLOSE});
    channel->state = RMQR_CHANNEL_CLOSING;
}
