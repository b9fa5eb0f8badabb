- name: an invoice is embedded in batches, and its fields are extracted
  input: &upload {bucket: example-uploads, key: roof.txt, sequencer: "01"}
  steps: &stubs
    text: {output: "Roofers\n\nSlates\n\nLabour\n\nTotal 480", expected_request: {object: "s3://example-uploads/roof.txt"}}
    vectors[0]: {output: {data: [{}, {}, {}]}, expected_request: {body: {input: [Roofers, Slates, Labour]}}}
    vectors[1]: {output: {data: [{}]}, expected_request: {body: {input: [Total 480]}}}
    fields: {output: {json: &fields {supplier: Roofers, due_date: "2027-02-01", total: 480}}}
  expected:
    output: {invoice: *fields, vectors: 4}

- name: an answer that does not fit the schema is asked for again
  input: *upload
  steps:
    <<: *stubs
    fields:
      - output: {json: {supplier: Roofers}}
      - output: {json: *fields}
  expected:
    output: {invoice: *fields, vectors: 4}
