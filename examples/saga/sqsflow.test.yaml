# The workflow's own code is tested in Go. This tests how a message starts it.
- name: an order starts its workflow
  input: {id: 1001, cents: 3900, country: DE}
  steps:
    workflow: {expected_request: {type: order, task_queue: orders, args: [{id: 1001, cents: 3900}]}}
  expected: {work_id: order.1001}

- name: an order without an ID starts nothing
  input: {cents: 3900, country: DE}
  expected: {reason: missing_key}
