# yaml-language-server: $schema=sqsflow.schema.json
#
# Finds the words that a text uses most. Try it:
#
#   sqsflow test                               # runs sqsflow.test.yaml, with no server
#   sqsflow dev                                # leave this running; it reloads on save
#   sqsflow submit --local --wait jobs.jsonl   # in another terminal

# A job's result goes to <results>/<work ID>/result.json.
results: s3://sqsflow-results/jobs

queues:
  - name: texts
    pipeline: keywords

pipelines:
  keywords:
    # The key says which messages are the same job. A message with "id": "tides"
    # is the job keywords.tides, and runs once however often it is sent.
    # Whatever stands in ${ } is jq, and .input is the message's body.
    key: ${ .input.id }

    # Steps run from the top. Each output is stored, so a crash repeats no finished step.
    steps:
      - name: words
        jq: .input.text | ascii_downcase | [scan("\\p{L}+")]

      # .steps.NAME is an earlier step's output.
      - name: counts
        jq: |
          .steps.words
          | map(select(length > 4))
          | group_by(.)
          | map({word: .[0], count: length})

      # Change the 3, save, and run this step again with the others kept:
      #   sqsflow rerun --local keywords.tides --from top
      - name: top
        jq: .steps.counts | sort_by(-.count) | .[:3] | map(.word)

      # A step can also be http, llm, exec, s3, activity or go. Failures that may
      # pass are retried, and every call carries an Idempotency-Key. For instance:
      #
      # - name: title
      #   llm:
      #     base_url: http://127.0.0.1:11434/v1   # any OpenAI-compatible server
      #     model: llama3.2
      #     prompt: "Give this text a title: ${ .input.text }"

    # Without this, the output is that of the last step.
    output:
      words: ${ .steps.words | length }
      keywords: ${ .steps.top }
