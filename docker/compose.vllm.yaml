# llmload's web UI, and vLLM on NVIDIA GPUs with a RAM tier for its KV cache.
name: llmload

services:
  llmload:
    extends: {file: compose.yaml, service: llmload}

  server:
    image: ${VLLM_IMAGE:-vllm/vllm-openai:v0.32.0}
    command: >-
      ${MODEL:-Qwen/Qwen3-8B} --port 8000 --tensor-parallel-size ${GPUS:-1} --max-model-len ${CONTEXT:-auto}
      --kv-offloading-size ${KV_RAM_GIB:-24} --enable-prompt-tokens-details ${VLLM_FLAGS:-}
    environment: [HF_TOKEN]
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["models:/root/.cache/huggingface"]
    ipc: host # the RAM tier is a file in /dev/shm, which a container otherwise limits to 64 MB
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
      interval: 10s
      start_period: 30m # the first start downloads the model

volumes:
  models:
  results:
