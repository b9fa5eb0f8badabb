- name: a summary is the article's ID
  pipeline: summarize
  input: {id: 7}
  expected: {output: 7}
