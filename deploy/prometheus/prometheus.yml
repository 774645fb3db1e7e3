# Written by `hedgerow compose`. Change the federation file, and run that again.
global: {scrape_interval: 2s, evaluation_interval: 5s}
rule_files: [alerts.yml]
scrape_configs:
- job_name: hedgerow
  static_configs:
  - targets: ['cloud:9400']
    labels: {instance: cloud, node: cloud, role: cloud}
  - targets: ['edge-0-metrics:9400']
    labels: {instance: edge-0, node: edge-0, role: edge}
  - targets: ['edge-1-metrics:9400']
    labels: {instance: edge-1, node: edge-1, role: edge}
  - targets: ['client-0-0:9400']
    labels: {instance: client-0-0, node: client-0-0, role: client}
  - targets: ['client-0-1:9400']
    labels: {instance: client-0-1, node: client-0-1, role: client}
  - targets: ['client-0-2:9400']
    labels: {instance: client-0-2, node: client-0-2, role: client}
  - targets: ['client-0-3:9400']
    labels: {instance: client-0-3, node: client-0-3, role: client}
  - targets: ['client-1-0:9400']
    labels: {instance: client-1-0, node: client-1-0, role: client}
  - targets: ['client-1-1:9400']
    labels: {instance: client-1-1, node: client-1-1, role: client}
  - targets: ['client-1-2:9400']
    labels: {instance: client-1-2, node: client-1-2, role: client}
  - targets: ['client-1-3:9400']
    labels: {instance: client-1-3, node: client-1-3, role: client}
