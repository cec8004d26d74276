tined_sources = files(
  'audit-service.c',
  'console-call.c',
  'daemon.c',
  'engine-service.c',
  'errand.c',
  'files-service.c',
  'main.c',
  'ports-service.c',
  'processes-service.c',
  'relay.c',
  'resource.c',
  'secrets-service.c',
  'service.c',
  'vms-service.c',
)
subdir('browser')
subdir('images')
