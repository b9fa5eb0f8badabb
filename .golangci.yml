version: "2"
run:
  tests: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - intrange
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    # The layers of docs/architecture.md. Each rule denies one layer's packages to the layers below it.
    depguard:
      rules:
        binaries:
          files:
            - "**/*.go"
            - "!**/{cmd,bench,examples}/**"
            - "!**/internal/{dev,e2e,soak}/**"
            - "!$test"
          deny:
            - pkg: github.com/sqsflow/sqsflow/internal/dev
            - pkg: github.com/sqsflow/sqsflow/internal/e2e
            - pkg: github.com/sqsflow/sqsflow/internal/soak
            - pkg: go.temporal.io/server
        commands:
          files:
            - "**/internal/{failure,fairqueue,memory,objectstore,awsx,rotation,reaper,sqsx,retry,redact,jsonvalue,telemetry,truncate,envvar,limitedfile,visibility}/**"
            - "**/internal/{jobstate,workflowrun,slots,runhint,envelope,clients}/**"
            - "**/internal/{recordstore,action,protocol}/**"
            - "**/internal/{engine,runner,preview,downstream,gostep,runfailure}/**"
            - "**/internal/{stepkind,yamlfield,expr}/**"
            - "**/internal/{ops,router,workerset}/**"
            - "**/{results,bridge,workflows,activities,pipeline}/*.go"
            - "!$test"
          deny:
            - pkg: github.com/sqsflow/sqsflow/cli
            - pkg: github.com/sqsflow/sqsflow$
        operations:
          files:
            - "**/internal/{failure,fairqueue,memory,objectstore,awsx,rotation,reaper,sqsx,retry,redact,jsonvalue,telemetry,truncate,envvar,limitedfile,visibility}/**"
            - "**/internal/{jobstate,workflowrun,slots,runhint,envelope,clients}/**"
            - "**/internal/{recordstore,action,protocol}/**"
            - "**/internal/{engine,runner,preview,downstream,gostep,runfailure}/**"
            - "**/internal/{stepkind,yamlfield,expr}/**"
            - "**/{results,bridge,workflows,activities,pipeline}/*.go"
            - "!$test"
          deny:
            - pkg: github.com/sqsflow/sqsflow/internal/ops
            - pkg: github.com/sqsflow/sqsflow/internal/router
            - pkg: github.com/sqsflow/sqsflow/internal/workerset
        yaml:
          files:
            - "**/internal/{failure,fairqueue,memory,objectstore,awsx,rotation,reaper,sqsx,retry,redact,jsonvalue,telemetry,truncate,envvar,limitedfile,visibility}/**"
            - "**/internal/{jobstate,workflowrun,slots,runhint,envelope,clients}/**"
            - "**/internal/{recordstore,action,protocol}/**"
            - "**/internal/{engine,runner,preview,downstream,gostep,runfailure}/**"
            - "**/{results,bridge,workflows,activities}/*.go"
            - "!$test"
          deny:
            - pkg: github.com/sqsflow/sqsflow/pipeline
            - pkg: github.com/sqsflow/sqsflow/internal/stepkind
            - pkg: github.com/sqsflow/sqsflow/internal/yamlfield
            - pkg: github.com/sqsflow/sqsflow/internal/expr
        go-api:
          files:
            - "**/internal/{failure,fairqueue,memory,objectstore,awsx,rotation,reaper,sqsx,retry,redact,jsonvalue,telemetry,truncate,envvar,limitedfile,visibility}/**"
            - "**/internal/{jobstate,workflowrun,slots,runhint,envelope,clients}/**"
            - "**/internal/{recordstore,action,protocol}/**"
            - "**/internal/{engine,runner,preview,downstream,gostep,runfailure}/**"
            - "**/{results,bridge}/*.go"
            - "!$test"
          deny:
            - pkg: github.com/sqsflow/sqsflow/workflows
            - pkg: github.com/sqsflow/sqsflow/activities
        execution:
          files:
            - "**/internal/{failure,fairqueue,memory,objectstore,awsx,rotation,reaper,sqsx,retry,redact,jsonvalue,telemetry,truncate,envvar,limitedfile,visibility}/**"
            - "**/internal/{jobstate,workflowrun,slots,runhint,envelope,clients}/**"
            - "**/internal/{recordstore,action,protocol}/**"
            - "**/{results,bridge}/*.go"
            - "!$test"
          deny:
            - pkg: github.com/sqsflow/sqsflow/internal/engine
            - pkg: github.com/sqsflow/sqsflow/internal/runner
            - pkg: github.com/sqsflow/sqsflow/internal/preview
            - pkg: github.com/sqsflow/sqsflow/internal/gostep
            - pkg: github.com/sqsflow/sqsflow/internal/downstream
            - pkg: github.com/sqsflow/sqsflow/internal/runfailure
        records:
          files:
            - "**/internal/{failure,fairqueue,memory,objectstore,awsx,rotation,reaper,sqsx,retry,redact,jsonvalue,telemetry,truncate,envvar,limitedfile,visibility}/**"
            - "**/internal/{jobstate,workflowrun,slots,runhint,envelope,clients}/**"
            - "**/{results,bridge}/*.go"
            - "!$test"
          deny:
            - pkg: github.com/sqsflow/sqsflow/internal/recordstore
            - pkg: github.com/sqsflow/sqsflow/internal/action
            - pkg: github.com/sqsflow/sqsflow/internal/protocol
        rules:
          files:
            - "**/internal/{failure,fairqueue,memory,objectstore,awsx,rotation,reaper,sqsx,retry,redact,jsonvalue,telemetry,truncate,envvar,limitedfile,visibility}/**"
            - "**/{results}/*.go"
            - "!$test"
          deny:
            - pkg: github.com/sqsflow/sqsflow/bridge
            - pkg: github.com/sqsflow/sqsflow/internal/jobstate
            - pkg: github.com/sqsflow/sqsflow/internal/workflowrun
            - pkg: github.com/sqsflow/sqsflow/internal/slots
            - pkg: github.com/sqsflow/sqsflow/internal/runhint
            - pkg: github.com/sqsflow/sqsflow/internal/envelope
            - pkg: github.com/sqsflow/sqsflow/internal/clients
        # The bridge knows nothing of steps, and jobstate does no I/O.
        bridge:
          files:
            - "**/{bridge}/*.go"
            - "!$test"
          deny:
            - pkg: github.com/sqsflow/sqsflow/internal/jobstate
        jobstate:
          files:
            - "**/internal/jobstate/**"
            - "!$test"
          deny:
            - pkg: context
            - pkg: net
            - pkg: os
            - pkg: github.com/aws
            - pkg: go.temporal.io
    nolintlint:
      # Whether staticcheck reports a deprecation depends on its cache.
      allow-unused: true
      require-explanation: true
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
