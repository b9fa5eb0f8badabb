# A Python step that fits a trend to a sensor's readings.
results: s3://example-results/trends
task_queue: trends

queues:
  - name: readings
    pipeline: trend

pipelines:
  trend:
    key: ${ [.input.sensor, .input.day] }
    steps:
      - name: points
        jq: .input.readings | to_entries | map(select(.value != null) | [.key, .value])

      # The program gets `with` on stdin and prints its output. No shell is involved.
      - name: fit
        timeout: 1m
        exec:
          command: [python3, fit.py]
          with: ${ .steps.points }
