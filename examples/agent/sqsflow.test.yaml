- name: the model calls both tools, and then answers
  input: {id: bridge, text: Die alte Brücke ist geschlossen.}
  steps:
    conversation.ask:
      - output:
          tool_calls:
            - {id: a, name: detect_language, arguments: {text: Die alte Brücke}}
            - {id: b, name: count_words, arguments: {text: Die alte Brücke}}
      - output: {text: "German, 3 words"}
        expected_request:
          messages:
            - {role: user}
            - {role: assistant}
            - {role: tool, tool_call_id: a, content: '{"language":"de"}'}
            - {role: tool, tool_call_id: b, content: '{"words":3}'}
    conversation.replies.language: {output: {language: de}, expected_request: {body: {text: Die alte Brücke}}}
  expected: {output: "German, 3 words"}

- name: a model that never answers is stopped
  input: {id: loop, text: Again.}
  steps:
    conversation.ask: {output: {tool_calls: [{name: count_words, arguments: {text: Again.}}]}}
  expected: {reason: max_iterations}
