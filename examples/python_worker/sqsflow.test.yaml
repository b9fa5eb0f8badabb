# worker.py does not run here. These test what the pipelines send to it, and what they do with its results.
- name: a page gives its repeated words
  pipeline: page
  input: {id: first, text: The ferry and the river.}
  steps:
    counts: {output: {the: 2, ferry: 1, and: 1, river: 1}}
  expected: {output: {the: 2}}

- name: a book starts its workflow
  pipeline: book
  input: {id: ferry, pages: [One., Two.]}
  steps:
    workflow: {expected_request: {type: SummarizeBook, task_queue: python-worker, args: [{pages: [One., Two.]}]}}
  expected: {work_id: book.ferry}
