# llmload's web UI, on http://127.0.0.1:8089, and the simulator. The other files here extend these two services.
name: llmload

services:
  llmload:
    build: &build
      context: ..
      dockerfile: docker/Dockerfile
    command: >-
      run ${SCENARIO:-quickstart} --host ${TARGET:-http://server:8000} --web --web-host 0.0.0.0 --web-port 8089
      --set plugins.exporter.address=0.0.0.0 --set plugins.exporter.port=9646
    environment: [OPENAI_API_KEY]
    ports: ["127.0.0.1:8089:8089"]
    volumes:
      - results:/work/results
      - ${SCENARIOS:-../scenarios}:/work/scenarios:ro
    depends_on:
      server: {condition: service_healthy}
    init: true
    stop_grace_period: 2m # to write the report

  server:
    build: *build
    command: sim --bind 0.0.0.0 --port 8000
    init: true
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
      interval: 5s

volumes:
  results:
