# `sqsflow test` runs these with no server. Each test is one job.

- name: the most frequent long words are the keywords
  input: {id: bread, text: "Fold the dough, rest the dough, dust the bread, bake the dough as bread. Enjoy."}
  # A step that calls out needs a stub, as in:
  #
  # steps:
  #   title: {output: {text: Daily bread}, expected_request: {model: llama3.2}}
  expected:
    output: {words: 15, keywords: [dough, bread, enjoy]}

- name: a message without an ID is dead-lettered
  input: {text: No ID here.}
  expected: {reason: missing_key}
