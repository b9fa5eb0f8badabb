# The workflow's own code is tested in Go. This tests how a message starts it.
- name: an article starts its workflow
  input: {id: bees, text: It was a mild winter.}
  steps:
    workflow: {expected_request: {type: summarize, task_queue: inference, args: [{text: It was a mild winter.}]}}
  expected: {work_id: summarize.bees}
