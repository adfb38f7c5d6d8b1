global:
  scrape_interval: 2s

scrape_configs:
  - job_name: llmload # down between runs
    static_configs: [{targets: ["llmload:9646"]}]
  - job_name: vllm
    static_configs: [{targets: ["server:8000"]}]
