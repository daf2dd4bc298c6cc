# For `promtool test rules`.
rule_files: [../../examples/alerts.yml]
tests:
  - name: letters that stay raise one alert, which outlasts a scan and ends with a replay
    interval: 1m
    input_series:
      - series: rmqretry_queue_messages{queue="orders", role="dlq", name="orders.dlq", instance="a"}
        values: 0 3x8 stale _x9 0x5
      - series: rmqretry_queue_messages{queue="orders", role="dlq", name="orders.dlq", instance="b"}
        values: 0 3x8 stale _x9 0x5
      - series: rmqretry_dlq_scanning{queue="orders", instance="a"}
        values: 0x9 1x9 0x5
      - series: rmqretry_queue_messages{queue="orders", role="main", name="orders", instance="a"}
        values: 0+500x25
    alert_rule_test:
      - {eval_time: 5m, alertname: RmqretryDeadLetters}
      - eval_time: 7m
        alertname: RmqretryDeadLetters
        exp_alerts: &three_letters
          - exp_labels: {severity: warning, queue: orders, name: orders.dlq}
            exp_annotations:
              summary: orders.dlq holds 3 dead letters
              description: "See why with: rmqretry summary orders.dlq"
      - {eval_time: 18m, alertname: RmqretryDeadLetters, exp_alerts: *three_letters}
      - {eval_time: 21m, alertname: RmqretryDeadLetters}
      - {eval_time: 7m, alertname: RmqretryDeadLettersGrowing}

  - name: a DLQ that is deep but steady is not growing
    interval: 1m
    input_series:
      - series: rmqretry_queue_messages{queue="orders", role="dlq", name="orders.dlq"}
        values: 5000x14 5050+50x4 5250x15
    alert_rule_test:
      - {eval_time: 14m, alertname: RmqretryDeadLettersGrowing}
      - eval_time: 17m
        alertname: RmqretryDeadLettersGrowing
        exp_alerts:
          - exp_labels: {severity: critical, queue: orders, name: orders.dlq}
            exp_annotations:
              summary: orders.dlq grew by 150 dead letters in 10 minutes
              description: "See why with: rmqretry summary orders.dlq --newer-than 10m"
      - {eval_time: 32m, alertname: RmqretryDeadLettersGrowing}

  - name: a breaker that stays open alerts, and one that soon closes does not
    interval: 1m
    input_series:
      - {series: 'rmqretry_breaker_open{queue="orders"}', values: 0 1x10}
      - {series: 'rmqretry_breaker_open{queue="mail"}', values: 0 0 0 0 0 1 1 1 0 0}
    alert_rule_test:
      - eval_time: 7m
        alertname: RmqretryBreakerOpen
        exp_alerts:
          - exp_labels: {severity: critical, queue: orders}
            exp_annotations:
              summary: The breaker of orders is open
              description: The handler keeps failing, and the backlog waits in the queue.

  - name: refusals that go on alert, and a single one does not
    interval: 1m
    input_series:
      - {series: 'rmqretry_copy_refusals_total{queue="orders"}', values: 0+60x10 600x10}
      - {series: 'rmqretry_copy_refusals_total{queue="mail"}', values: 0 0 1x18}
    alert_rule_test:
      - eval_time: 7m
        alertname: RmqretryCopiesRefused
        exp_alerts:
          - exp_labels: {severity: critical, queue: orders}
            exp_annotations:
              summary: The broker refuses retries or dead letters of orders
              description: Failed messages stay unacked. The worker's log names the queue and the cause.
      - {eval_time: 15m, alertname: RmqretryCopiesRefused}

  - name: a depth that no worker can read alerts, and one worker's trouble or a short scan does not
    interval: 1m
    input_series:
      - {series: 'rmqretry_depths_up{queue="orders"}', values: 0x40}
      - {series: 'rmqretry_dlq_scanning{queue="orders"}', values: 0x40}
      - {series: 'rmqretry_depths_up{queue="refunds"}', values: 1x40}
      - {series: 'rmqretry_dlq_scanning{queue="refunds"}', values: 1x40}
      - {series: 'rmqretry_depths_up{queue="mail", instance="a"}', values: 0x40}
      - {series: 'rmqretry_dlq_scanning{queue="mail", instance="a"}', values: 0x40}
      - {series: 'rmqretry_depths_up{queue="mail", instance="b"}', values: 1x40}
      - {series: 'rmqretry_dlq_scanning{queue="mail", instance="b"}', values: 0x20 1x20}
    alert_rule_test:
      - eval_time: 35m
        alertname: RmqretryDepthUnknown
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders}
            exp_annotations:
              summary: The dead letters of orders cannot be counted
              description: "See why with: rmqretry status orders"
          - exp_labels: {severity: warning, queue: refunds}
            exp_annotations:
              summary: The dead letters of refunds cannot be counted
              description: "See why with: rmqretry status refunds"

  - name: a stall alerts, and so does one hung handler, but a brief reconnect and a pause do not
    interval: 1m
    input_series:
      - {series: 'rmqretry_state{queue="orders", state="stalled"}', values: 0 1x10}
      - {series: 'rmqretry_state{queue="mail", state="reconnecting"}', values: 0x5 1 1 0x5}
      - {series: 'rmqretry_state{queue="audit", state="paused"}', values: 1x10}
      - {series: 'rmqretry_oldest_handler_seconds{queue="refunds"}', values: 900+60x10}
      - {series: 'rmqretry_oldest_handler_seconds{queue="mail"}', values: 20x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: RmqretryStalled}
      - eval_time: 7m
        alertname: RmqretryStalled
        exp_alerts:
          - exp_labels: {severity: critical, queue: orders}
            exp_annotations:
              summary: The work on orders has stalled
              description: &why_stalled "A handler hangs, or the broker is out of reach. The worker's log names the cause."
          - exp_labels: {severity: critical, queue: refunds}
            exp_annotations: {summary: The work on refunds has stalled, description: *why_stalled}

  - name: suspects that stay alert, and those that are soon run do not
    interval: 1m
    input_series:
      - series: rmqretry_queue_messages{queue="orders", role="suspect", name="orders.suspect"}
        values: 0 2x20
      - series: rmqretry_queue_messages{queue="mail", role="suspect", name="mail.suspect"}
        values: 0x12 3x5 0x5
    alert_rule_test:
      - eval_time: 17m
        alertname: RmqretrySuspectsWaiting
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders, name: orders.suspect}
            exp_annotations:
              summary: orders.suspect holds 2 crash suspects
              description: No worker gets to run them. See whether one keeps crashing or is paused.

  - name: a queue that vanishes alerts at once
    interval: 1m
    input_series:
      - {series: 'rmqretry_queues_vanished_total{queue="orders"}', values: 0x4 1x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: RmqretryQueueVanished}
      - eval_time: 5m
        alertname: RmqretryQueueVanished
        exp_alerts:
          - exp_labels: {severity: critical, queue: orders}
            exp_annotations:
              summary: A retry queue or the DLQ of orders was deleted
              description: "Messages may be lost. See why with: rmqretry doctor orders"
      - {eval_time: 30m, alertname: RmqretryQueueVanished}
