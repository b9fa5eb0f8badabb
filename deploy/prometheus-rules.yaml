# Alerts on what sqsflow's processes report. A process that is down reports
# nothing, so keep an alert on `up` or the CloudWatch alarms beside these.
groups:
  - name: sqsflow-jobs
    rules:
      - alert: SqsflowQueuePaused
        expr: max by (queue) (sqsflow_queue_paused) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.queue }} is paused, because jobs keep failing for a cause that is not their own."
          action: Find the cause with `sqsflow dlq list`. The queue resumes when a probe job succeeds.

      - alert: SqsflowQueueLeftPaused
        expr: max by (queue) (sqsflow_queue_paused_by_command) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has been paused by `sqsflow pause` for an hour, and its messages still expire."
          action: Run `sqsflow resume` before the end of the queue's retention.

      - alert: SqsflowDeadLetters
        expr: max by (queue) (sqsflow_dead_letter_depth) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has {{ $value }} dead-letter messages."
          action: Run `sqsflow dlq list`, fix the cause, and run `sqsflow dlq redrive` before they expire.

      - alert: SqsflowManyJobsFail
        expr: |
          sum by (queue) (rate(sqsflow_messages_dead_lettered_total[15m]))
            / sum by (queue) (rate(sqsflow_messages_received_total[15m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the messages on {{ $labels.queue }} are dead-lettered."
          action: Run `sqsflow dlq list`, then `sqsflow explain` on one of the jobs.

      - alert: SqsflowMessagesWait
        expr: histogram_quantile(0.9, sum by (queue, le) (rate(sqsflow_message_age_seconds_bucket[10m]))) > 900
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of the messages on {{ $labels.queue }} wait over 15 minutes to be received."
          action: Add replicas, or raise max_in_flight.

      - alert: SqsflowShortOfMemory
        expr: sqsflow_memory_waiting_attempts > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} attempts on {{ $labels.instance }} wait for the memory budget."
          action: Jobs are delayed, and none fails. Give the worker more memory, add workers, or pass S3 references instead of large values.

      - alert: SqsflowStepThrottled
        expr: sum by (pipeline, step) (rate(sqsflow_step_throttled_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The downstream of {{ $labels.pipeline }}/{{ $labels.step }} is throttling calls."
          action: Jobs are delayed, and none fails. Raise the downstream's quota if the queue is growing.

  - name: sqsflow-dependencies
    rules:
      - alert: SqsflowDependencyFailing
        expr: max by (dependency) (sqsflow_dependency_failing) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Requests to {{ $labels.dependency }} keep failing, so jobs are stalled."
          action: Read the error at /readyz, and run `sqsflow check` under the process's role. Jobs continue when it recovers.

      - alert: SqsflowBridgeRetries
        expr: sum by (dependency) (rate(sqsflow_bridge_retries_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The bridge holds messages, because calls to {{ $labels.dependency }} keep failing."
          action: Read the bridge's log, and run `sqsflow status`.

      - alert: SqsflowCircuitOpen
        expr: max by (pipeline, step) (sqsflow_open_circuits) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Jobs wait at {{ $labels.pipeline }}/{{ $labels.step }}, because its downstream is down or refuses the credentials."
          action: Run `sqsflow status` for the last response. Repair the cause within retry.outage_timeout (24h by default), and the jobs continue.

      - alert: SqsflowStepFailing
        expr: |
          sum by (pipeline, step) (rate(sqsflow_step_duration_seconds_count{outcome="error"}[5m]))
            / sum by (pipeline, step) (rate(sqsflow_step_duration_seconds_count[5m])) > 0.5
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the attempts of {{ $labels.pipeline }}/{{ $labels.step }} fail."
          action: Run `sqsflow status` for the downstream's last response.

  - name: sqsflow-sqs
    rules:
      - alert: SqsflowSQSErrors
        expr: |
          sum by (queue, operation) (rate(sqsflow_sqs_errors_total[5m]))
            / sum by (queue, operation) (rate(sqsflow_sqs_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.operation }} calls on {{ $labels.queue }} fail."
          action: Read the bridge's log, and run `sqsflow check` under its role.

      - alert: SqsflowNearInFlightLimit
        expr: max by (queue) (sqsflow_queue_in_flight) > 100000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has {{ $value }} messages in flight, and SQS allows about 120,000."
          action: From 110,000, waiting jobs keep their slots, so new jobs may not start. Give jobs that sleep or wait their own queues.

      - alert: SqsflowLeasesLapse
        expr: sum by (queue) (increase(sqsflow_leases_lapsed_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Leases on {{ $labels.queue }} expired before they were extended."
          action: The redeliveries join their runs but spend receives. Check the bridge's CPU and its path to SQS, or raise visibility.

      - alert: SqsflowDeletesFail
        expr: sum by (queue) (rate(sqsflow_delete_errors_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "SQS refuses to delete settled messages on {{ $labels.queue }}."
          action: No step repeats, but the messages keep coming back. Check that the role has sqs:DeleteMessage.

      - alert: SqsflowThrottled
        expr: sum by (service) (rate(sqsflow_throttled_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} is throttling the bridge."
          action: Raise that service's limit (on a FIFO queue, turn on high throughput), or lower max_in_flight.

  # Every Temporal SDK uses these names. If other workers share this Prometheus,
  # add a matcher for sqsflow's scrape job.
  - name: sqsflow-temporal
    rules:
      - alert: SqsflowTemporalErrors
        expr: |
          sum by (namespace) (rate(temporal_request_failure_total{status_code!~"ALREADY_EXISTS|NOT_FOUND|CANCELLED"}[5m]))
            / sum by (namespace) (rate(temporal_request_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to Temporal fail."
          action: Check the server and the credentials. Bridges keep their messages until it is back.

      - alert: SqsflowWorkflowTasksFail
        expr: sum by (task_queue, workflow_type) (rate(temporal_workflow_task_execution_failed_total[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Runs of {{ $labels.workflow_type }} cannot advance."
          action: Open one in the Temporal UI. After an upgrade, roll the workers back.

      - alert: SqsflowStepsWaitForWorkers
        expr: histogram_quantile(0.9, sum by (task_queue, le) (rate(temporal_activity_schedule_to_start_latency_seconds_bucket[10m]))) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Steps on {{ $labels.task_queue }} wait over a minute for a worker."
          action: Add workers, unless this is a pool that is meant to limit the rate of steps.
