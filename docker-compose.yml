# sqsflow as separate processes, for trying on one machine. See docs/deployment.md.
#
#   docker compose up --build -d
#   docker compose run --rm cli submit --wait jobs.jsonl
name: sqsflow

x-credentials: &credentials
  AWS_ACCESS_KEY_ID: sqsflow
  AWS_SECRET_ACCESS_KEY: sqsflow-local-only

x-sqsflow: &sqsflow
  build: .
  read_only: true
  cap_drop: [ALL]
  volumes:
    - ./deploy/compose:/etc/sqsflow:ro
    # For the files of `submit` and for large responses. A tmpfs would keep them in memory.
    - /tmp
  environment:
    <<: *credentials
    AWS_REGION: us-east-1
    AWS_ENDPOINT_URL_SQS: http://sqs:5000
    AWS_ENDPOINT_URL_S3: http://s3:8333
    AWS_EC2_METADATA_DISABLED: "true"
    TEMPORAL_ADDRESS: temporal:7233
    SQSFLOW_UI_URL: http://127.0.0.1:8233

x-long-running: &long-running
  <<: *sqsflow
  restart: unless-stopped
  stop_grace_period: 40s # longer than --grace, 25s by default
  depends_on:
    setup: {condition: service_completed_successfully}

x-healthcheck: &healthcheck
  interval: 3s
  timeout: 5s
  retries: 40

services:
  # The server and its UI, on SQLite.
  temporal:
    image: temporalio/temporal:1.10.1
    entrypoint: [temporal]
    command:
      - server
      - start-dev
      - --ip=0.0.0.0
      - --port=7233
      - --ui-port=8233
      - --db-filename=/home/temporal/temporal.db
      - --sqlite-pragma=journal_mode=WAL
      - --dynamic-config-value=frontend.enableServerVersionCheck=false
      - --dynamic-config-value=matching.enableFairness=true
    ports:
      - 127.0.0.1:7233:7233
      - 127.0.0.1:8233:8233
    volumes:
      - temporal:/home/temporal
    healthcheck:
      <<: *healthcheck
      test: [CMD, temporal, operator, namespace, describe, --namespace=default, --address=127.0.0.1:7233]

  # Queues live in memory. After a restart, `docker compose up` creates them again.
  sqs:
    image: motoserver/moto:5.2.6
    entrypoint: [moto_server]
    command: [--host=0.0.0.0, --port=5000]
    ports:
      - 127.0.0.1:9324:5000
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 5000)).close()"]

  # Conditional puts are atomic from 4.18.
  s3:
    image: chrislusf/seaweedfs:4.55
    entrypoint: [weed]
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -master.port=9333
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.port=8080
      - -volume.max=32
      - -filer.port=8888
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment: *credentials
    ports:
      - 127.0.0.1:8333:8333
    volumes:
      - s3:/data
    healthcheck:
      <<: *healthcheck
      # A new server grants one write and then stalls the rest for about 15s, so ask for two.
      test:
        - CMD
        - wget
        - -qO/dev/null
        - http://127.0.0.1:8333/healthz
        - http://127.0.0.1:9333/dir/assign
        - http://127.0.0.1:9333/dir/assign

  setup:
    <<: *sqsflow
    command: [setup]
    depends_on:
      temporal: {condition: service_healthy}
      sqs: {condition: service_healthy}
      s3: {condition: service_healthy}

  bridge:
    <<: *long-running
    command: [run, --only=bridge, --listen=0.0.0.0:9090]
    ports:
      - 127.0.0.1:9090:9090

  worker-1:
    <<: *long-running
    command: [run, --only=worker, --listen=0.0.0.0:9091]
    ports:
      - 127.0.0.1:9091:9091

  worker-2:
    <<: *long-running
    command: [run, --only=worker, --listen=0.0.0.0:9092]
    ports:
      - 127.0.0.1:9092:9092

  # For any other command: docker compose run --rm cli status
  cli:
    <<: *sqsflow
    profiles: [tools]
    command: [status]

volumes:
  temporal:
  s3:
