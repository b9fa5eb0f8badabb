# Finds an article's language and its key sentence, with two calls to a model server.
results: s3://example-results/summaries
task_queue: summarize

queues:
  - name: articles
    pipeline: summarize

pipelines:
  summarize:
    key: ${ .input.id }
    steps:
      - name: sentences
        jq: '[.input.text | scan("[^\\s.!?][^.!?]*[.!?]*")]'

      # With a timeout of 5s or less, a step takes the fast path: no trip through a task queue.
      - name: language
        timeout: 5s
        http:
          url: ${ env.MODEL_URL // "http://127.0.0.1:8099" }/language
          body:
            text: ${ .input.text }

      - name: key_sentences
        timeout: 5s
        http:
          url: ${ env.MODEL_URL // "http://127.0.0.1:8099" }/key-sentences
          body:
            sentences: ${ .steps.sentences }
            language: ${ .steps.language.language }
            count: 1
        expect: ${ .output | length > 0 }

    output:
      language: ${ .steps.language.language }
      summary: ${ .steps.key_sentences | join(" ") }
