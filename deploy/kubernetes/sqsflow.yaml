# Replace this with your own config.
results: s3://example-results/jobs # the CloudFormation stack's Results output

queues:
  - name: documents
    pipeline: summarize
    max_in_flight: 1000 # keep above queueLength in autoscaling.yaml

pipelines:
  summarize:
    key: ${ .input.id }
    steps:
      - name: summary
        http:
          url: http://summarizer/summarize
          body:
            text: ${ .input.text }
