- name: the key sentence is the summary
  input: &article {id: bees, text: It was mild. Bees made honey.}
  steps:
    language: {output: {language: en}}
    key_sentences:
      expected_request: {body: {sentences: [It was mild., Bees made honey.], language: en}}
      output: [Bees made honey.]
  expected:
    output: {language: en, summary: Bees made honey.}

- name: a model that keeps finding no sentence fails the job
  input: *article
  steps:
    language: {output: {language: en}}
    key_sentences: {output: []}
  expected: {reason: rejected}
