- name: each chunk is saved with its vector
  pipeline: index
  input: {bucket: example-documents, key: handbook.txt, sequencer: "01"}
  steps:
    text: {output: Holidays are booked a month ahead.}
    embeddings: {output: {vectors: [[1, 0]]}, expected_request: {input: [Holidays are booked a month ahead.]}}
    save:
      expected_request:
        put: s3://example-documents/index/handbook.txt.json
        body: [{text: Holidays are booked a month ahead., vector: [1, 0]}]

- name: a document in another bucket is refused
  pipeline: index
  input: {bucket: payroll, key: salaries.txt, sequencer: "01"}
  expected: {reason: refused, detail: allowed_buckets}

- name: a search gives the nearest chunk
  pipeline: search
  input: {id: q1, document: handbook.txt, question: Where do I park?}
  steps:
    question: {output: {vector: [0.1, 0.9]}}
    index: {output: [{text: Holidays, vector: [1, 0]}, {text: Parking, vector: [0, 1]}]}
  expected: {output: Parking}
