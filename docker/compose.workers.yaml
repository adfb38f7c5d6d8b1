# A master with the web UI, WORKERS workers, and the simulator. Set TARGET to load another server.
name: llmload

services:
  llmload:
    extends: {file: compose.yaml, service: llmload}
    command: >-
      run ${SCENARIO:-quickstart} --host ${TARGET:-http://server:8000} --web --web-host 0.0.0.0 --web-port 8089
      --set plugins.exporter.address=0.0.0.0 --set plugins.exporter.port=9646
      --master --master-bind-host 0.0.0.0 --master-bind-port 5557 --expect-workers ${WORKERS:-2}

  worker:
    build: {context: .., dockerfile: docker/Dockerfile}
    command: run --worker --master-host llmload --master-port 5557
    environment: [OPENAI_API_KEY]
    # Workers read a scenario's data files at the master's paths.
    volumes: ["${SCENARIOS:-../scenarios}:/work/scenarios:ro"]
    deploy:
      replicas: ${WORKERS:-2}
    depends_on: [llmload]
    init: true

  server:
    extends: {file: compose.yaml, service: server}

volumes:
  results:
