# `sqsflow test` calls no Go function. In a Go test, sqsflowtest.RunFiles calls those that have no stub.
- name: the count reaches the second step
  input: {from: 0, to: 100}
  steps:
    count: {output: 25, expected_request: {with: {from: 0, to: 100}}}
    density: {output: 0.25, expected_request: {with: {range: {to: 100}, count: 25}}}
  expected:
    work_id: primes.0.100
    output: {primes: 25, density: 0.25}
