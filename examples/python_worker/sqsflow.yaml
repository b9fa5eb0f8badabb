# Both pipelines use worker.py, which polls the task queue python-worker.
results: s3://example-results/books
task_queue: books

queues:
  - name: pages
    pipeline: page
  - name: books
    pipeline: book

pipelines:
  # sqsflow runs the steps, and Python runs one of them.
  page:
    key: ${ .input.id }
    steps:
      - name: counts
        activity:
          type: count_words
          task_queue: python-worker
          with: {text: "${ .input.text }"}
      - name: repeated
        jq: .steps.counts | with_entries(select(.value > 1))

  # Python runs the whole workflow.
  book:
    key: ${ .input.id }
    workflow:
      type: SummarizeBook
      task_queue: python-worker
      args: {pages: "${ .input.pages }"}
