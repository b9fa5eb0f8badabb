- name: the render is polled until it is done
  input: &view {id: seahorse, view: {pixels: 512}}
  env: {FARM_URL: "https://farm.example.com"}
  steps:
    submit: {output: {id: r1}, expected_request: {body: {pixels: 512}}}
    wait:
      - {output: {state: queued}, expected_request: {url: "https://farm.example.com/renders/r1"}}
      - response: 503
      - output: {state: done}
    image: {output: {bucket: example-results, key: seahorse.png}}
  expected:
    output: {bucket: example-results, key: seahorse.png}
    min_duration: 2s

- name: a failed render fetches no image
  input: *view
  steps:
    submit: {output: {id: r1}}
    wait: {output: {state: failed}}
    image: []
  expected: {reason: poll_failed}
