tined_sources += [
  files('health.c', 'metrics.c', 'reflection.c', 'remote.c', 'rights.c', 'tls-port.c', 'tokens-service.c'),
  descriptor_sources,
  health_proto,
  reflection_proto,
]
