- name: a list follows the order of items, and an index overrides it
  pipeline: items
  input: &pages {id: 1, pages: [a, b, c, d]}
  env: {OCR_KEY: key-of-the-test}
  steps:
    pages.read:
      - {output: A, expected_request: {url: "https://ocr-url.invalid/read", headers: {X-Api-Key: key-of-the-test}, body: a}}
      - {output: B, expected_request: {body: b}}
      - {output: D, expected_request: {body: d}}
    pages[2].read: {response: {body: C}}
    pages.facts: {output: large}
    pages[1].facts: {error: refused}
    pages[3].facts: {response: 500}
    pages[2].facts: {output: third, expected_request: {prompt: C}}
    pages.facts fallback 1: {output: {text: small}, expected_request: {model: small}}
  expected: {output: [large, small, third, small]}

- name: items are undone
  pipeline: items
  input: {id: 1, pages: [a, b]}
  steps:
    pages.read: {output: text}
    pages.facts: {output: {text: cut, finish_reason: length}}
    pages.facts fallback 1: {error: unauthorized}
    undo pages.read: {response: 404}
  expected: {reason: unauthorized, undone: ["pages[1].read", "pages[0].read"]}

- name: an undo that always fails ends
  pipeline: items
  input: {id: 1, pages: [a]}
  steps:
    pages.read: {error: refused, effect: unknown}
    undo pages.read: {error: transient}
  expected: {reason: undo_failed, undone: []}

- name: an outage that passes counts no attempt
  pipeline: call
  input: {id: 1}
  message: {attributes: {region: eu}}
  steps:
    send:
      - &failure {response: 504}
      - *failure
      - *failure
      - *failure
      - *failure
      - *failure
      - *failure
      - *failure
      - *failure
      - *failure
      - *failure
      - response: 401
      - error: throttled
      - response: {status: 201, headers: {Location: /sent/1}, body: {id: 1}}
  expected:
    work_id: call.1.eu
    output: {status: 201, headers: {content-type: application/json, location: "https://api.example.com/sent/1"}, body: {id: 1.0}}

- name: attempts run out
  pipeline: call
  input: {id: 1}
  steps:
    send: {error: transient}
  expected: {reason: retries_exhausted, detail: after attempt 12, min_duration: 5m}

- name: an activity is retried and undone
  pipeline: activities
  input: {id: 1}
  steps:
    book: [{error: transient}, {output: {ticket: 9}, expected_request: {type: Book, task_queue: travel, with: {id: 1}}}]
    extra: {error: refused}
    confirm: {error: sold_out, detail: no seats}
    undo book: {expected_request: {type: Cancel, with: {ticket: 9}}}
  expected: {reason: sold_out, step: confirm, detail: no seats, undone: [book]}

- name: a call with an unknown outcome is not repeated
  pipeline: activities
  input: {id: 1}
  steps:
    book: {}
    extra: {}
    confirm: [{error: transient, effect: none}, {error: transient}]
  expected: {reason: unknown_outcome}

- name: a failure cancels and undoes a branch that is retrying
  pipeline: branches
  input: {id: 1}
  steps:
    slow: [{response: 504}]
    quick: {error: refused}
  expected: {reason: refused, undone: [slow]}

- name: each item and iteration takes its own signal
  pipeline: waits
  input: {id: 1, due: "2020-02-01T00:00:00Z"}
  start_time: &start "2020-01-01T00:00:00Z"
  steps:
    votes[0]: [{output: false, delay: 1h}, {output: first, delay: 1h}]
    votes[1]: {output: second}
  expected: {output: [first, second], min_duration: 7d2h, max_duration: 7d2h}

- name: a deadline ends a sleep
  pipeline: waits
  input: {id: 1, due: "2020-01-03T00:00:00Z"}
  start_time: *start
  steps:
    votes: {output: true}
  expected: {reason: deadline_exceeded, min_duration: 2d, max_duration: 2d}

- name: a signal after the timeout is too late
  pipeline: waits
  input: {id: 1, due: "2020-02-01T00:00:00Z"}
  start_time: *start
  steps:
    votes: {output: true, delay: 25h}
  expected: {reason: signal_timeout, max_duration: 1d}

- name: a budget counts the usage of stubs
  pipeline: budgeted
  input: {id: 1, texts: [a, a, a]}
  steps:
    vectors: [&costly {output: {vector: [1], usage: {prompt_tokens: 60}}}, *costly]
  expected: {reason: budget_exceeded}
