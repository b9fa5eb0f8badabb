# The config of the stack that the reference pages share. It has the pipelines and steps that their commands name.
results: s3://acme-results/jobs
pipelines:
  order:
    key: ${ .input.id }
    labels:
      customer: ${ .input.customer }
      batch: ${ .input.batch }
    budget: {max_tokens: 1}
    steps:
      - {name: reserve, jq: '{id: "r-1"}'}
      - name: delay
        when: ${ .input.delay != null }
        sleep: ${ .input.delay }
      - name: spend
        when: ${ .input.prompt != null }
        llm:
          base_url: ${ env.LLM_URL }
          model: large
          prompt: ${ .input.prompt }
          schema: {type: object, properties: {supplier: {type: string}}}
      - name: authorize
        when: ${ .input.is_unauthorized == true }
        retry: {outage_timeout: 1ms}
        http: {url: "${ env.UNAUTHORIZED_URL }"}
      - name: charge
        retry: {unknown: fail}
        exec: [sh, -c, 'exit "$0"', '${ .input.charge_exit // 0 }']
      - {name: ship, jq: .steps.reserve}
  claim:
    key: ${ .input.id }
    steps:
      - name: approval
        when: ${ .input.needs_review == true }
        wait_for_signal: {timeout: 1d}
      - name: pages
        each: ${ [range(4)] }
        steps:
          - name: review
            when: ${ .input.needs_review == true }
            wait_for_signal: {timeout: 1d}
          - name: facts
            exec: [echo, "${ .item }"]
  refund:
    key: ${ .input.id }
    steps:
      - name: approval
        wait_for_signal: {timeout: 1d}
  summarize:
    key: ${ if .message.attributes.batch then [.input.id, "v2"] else .input.id end }
    labels:
      batch: ${ .message.attributes.batch }
    steps:
      - {name: infer, jq: .input.id}
      - {name: summary, jq: .steps.infer}
queues:
  - {name: orders, pipeline: order}
  # A page's sqsflow.yaml ends here, since submit needs --queue if there are several queues.
  - {name: claims, pipeline: claim}
  - {name: refunds, pipeline: refund}
  - {name: articles, pipeline: summarize}
  - {name: backfill, pipeline: summarize}
