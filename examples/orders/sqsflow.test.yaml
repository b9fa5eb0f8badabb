- name: a small order ships with no approval
  input: &kettle {order: 1001, customer: c-17, item: kettle, quantity: 1, cents: 3900, country: DE}
  steps: &accepted
    reserve: {output: {id: res_1}, expected_request: {body: {item: kettle, quantity: 1}}}
    charge: {output: {id: ch_1}}
    ship: {output: {id: sh_1}, expected_request: {body: {reservation: res_1, country: DE}}}
  expected:
    work_id: order.1001
    output: {charge: ch_1, shipment: sh_1}

- name: a refused shipment is refunded and released
  input: *kettle
  steps:
    <<: *accepted
    ship: {error: refused}
    undo reserve: {expected_request: {method: DELETE}}
  expected: {reason: refused, step: ship, undone: [charge, reserve]}

- name: a declined card is not retried
  input: *kettle
  steps:
    <<: *accepted
    charge: [{response: {status: 402, body: {error: card declined}}}]
    ship: []
  expected: {reason: refused, detail: card declined, undone: [reserve]}

- name: a large order waits for its approval
  input: &large {<<: *kettle, cents: 90000}
  steps:
    <<: *accepted
    approval: {output: {approved: true}, delay: 5h}
  expected: {undone: [], min_duration: 5h, max_duration: 6h}

- name: a large order that nobody approves is released after two days
  input: *large
  steps:
    reserve: {output: {id: res_1}}
    charge: []
  expected: {reason: signal_timeout, undone: [reserve], min_duration: 2d}
