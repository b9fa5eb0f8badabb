# The config of docker-compose.yml. Its steps are jq, so it needs no other service.
results: s3://sqsflow-results/jobs

queues:
  - name: documents
    pipeline: count-words

pipelines:
  count-words:
    key: ${ .input.id }
    steps:
      - name: words
        jq: '[.input.text | ascii_downcase | scan("[a-z0-9]+")]'
      - name: counts
        jq: '.steps.words | group_by(.) | map({word: .[0], count: length})'
      - name: report
        jq: '{words: (.steps.words | length), commonest: (.steps.counts | max_by(.count).word)}'
