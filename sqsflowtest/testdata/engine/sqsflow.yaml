results: s3://results/jobs
prices:
  small: {input: 1}
pipelines:
  items:
    key: ${ .input.id }
    steps:
      - name: pages
        each: ${ .input.pages }
        steps:
          - name: read
            http: {url: "${ env.OCR_URL }/read", headers: {X-Api-Key: "${ env.OCR_KEY }"}, body: "${ .item }"}
            undo: {http: {method: DELETE, url: "${ env.OCR_URL }/pages/${ .index }"}}
          - name: facts
            llm: {provider: bedrock, model: large, prompt: "${ .steps.read }"}
            fallback:
              - llm: {base_url: "${ env.BACKUP_URL }", model: small, prompt: "${ .steps.read }"}
    output: ${ [.steps.pages[].text] }
  call:
    key: ${ [.input.id, .message.attributes.region // "none"] }
    steps:
      - name: send
        retry: {attempts: 12}
        http:
          url: https://api.example.com/send
          auth: {oauth2: {token_url: "https://login.example.com/token", client_id: id, client_secret: "${ env.SECRET }"}}
          multipart: {document: {bucket: uploads, key: a.pdf}, link: '${ presign("s3://uploads/b.pdf") }'}
          full_response: true
  activities:
    key: ${ .input.id }
    steps:
      - name: book
        activity: {type: Book, task_queue: travel}
        undo: {activity: {type: Cancel, task_queue: travel, with: "${ .output }"}}
      - name: extra
        optional: true
        exec: [./extra]
      - name: confirm
        retry: {unknown: fail}
        go: confirm
  branches:
    key: ${ .input.id }
    steps:
      - name: slow
        http: {url: "https://example.com/slow", method: POST}
        undo: {http: "https://example.com/undo"}
      - name: quick
        needs: []
        http: https://example.com/quick
  waits:
    key: ${ .input.id }
    deadline: ${ .input.due }
    singleton: {key: "${ .input.id }", version: "${ .input.id }"}
    steps:
      - name: votes
        each: [a, b]
        repeat: {until: "${ .output }", max_iterations: 3}
        wait_for_signal: {timeout: 1d}
      - name: cooldown
        sleep: 7d
    output: ${ .steps.votes }
  budgeted:
    key: ${ .input.id }
    budget: {max_tokens: 100}
    priority: ${ .input.priority // 3 }
    tenant: ${ .input.id }
    steps:
      - name: vectors
        each: ${ .input.texts }
        cache_ttl: 30d
        embed: {base_url: "${ env.MODEL_URL }", model: small, input: "${ .item }"}
