# Prometheus alert rules for `rmqretry run --metrics`, rmqr_metrics and `rmqretry status --prometheus`.
# Every worker reports the depth of the same DLQ, so each rule gives one alert for a queue.
groups:
  - name: rmqretry
    rules:
      # The depth has no sample while a scan holds the letters: looking must not end the alert.
      - alert: RmqretryDeadLetters
        expr: >
          max by (queue, name) (rmqretry_queue_messages{role="dlq"}) > 0
          or (
            max by (queue, name) (last_over_time(rmqretry_queue_messages{role="dlq"}[1h])) > 0
            and on (queue) rmqretry_dlq_scanning == 1
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} holds {{ $value }} dead letters"
          description: "See why with: rmqretry summary {{ $labels.name }}"

      # By depth, which also counts what the broker and other consumers dead-letter.
      - alert: RmqretryDeadLettersGrowing
        expr: >
          max by (queue, name) (rmqretry_queue_messages{role="dlq"})
          - min by (queue, name) (min_over_time(rmqretry_queue_messages{role="dlq"}[10m])) > 100
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.name }} grew by {{ $value }} dead letters in 10 minutes"
          description: "See why with: rmqretry summary {{ $labels.name }} --newer-than 10m"

      - alert: RmqretryBreakerOpen
        expr: max by (queue) (rmqretry_breaker_open) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The breaker of {{ $labels.queue }} is open"
          description: "The handler keeps failing, and the backlog waits in the queue."

      # The window is shorter than `for`, so that one refusal alone raises no alert.
      - alert: RmqretryCopiesRefused
        expr: sum by (queue) (increase(rmqretry_copy_refusals_total[3m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The broker refuses retries or dead letters of {{ $labels.queue }}"
          description: "Failed messages stay unacked. The worker's log names the queue and the cause."

      # The rules on the depth are silent meanwhile.
      - alert: RmqretryDepthUnknown
        expr: max by (queue) (rmqretry_depths_up * (1 - rmqretry_dlq_scanning)) == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "The dead letters of {{ $labels.queue }} cannot be counted"
          description: "See why with: rmqretry status {{ $labels.queue }}"

      # The second half finds one hung handler among several. Raise it if yours may take longer.
      - alert: RmqretryStalled
        expr: >
          max by (queue) (rmqretry_state{state=~"stalled|blocked|reconnecting"}) == 1
          or max by (queue) (rmqretry_oldest_handler_seconds) > 900
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The work on {{ $labels.queue }} has stalled"
          description: "A handler hangs, or the broker is out of reach. The worker's log names the cause."

      - alert: RmqretrySuspectsWaiting
        expr: max by (queue, name) (rmqretry_queue_messages{role="suspect"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} holds {{ $value }} crash suspects"
          description: "No worker gets to run them. See whether one keeps crashing or is paused."

      - alert: RmqretryQueueVanished
        expr: sum by (queue) (increase(rmqretry_queues_vanished_total[15m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "A retry queue or the DLQ of {{ $labels.queue }} was deleted"
          description: "Messages may be lost. See why with: rmqretry doctor {{ $labels.queue }}"
