tined_sources = files(
  'main.c',
  'calls/blocking-call.c',
  'calls/convert.c',
  'calls/daemon.c',
  'calls/method.c',
  'calls/relay.c',
  'calls/upload.c',
  'remote/metrics.c',
  'remote/remote.c',
  'remote/tls-listener.c',
  'services/audit.c',
  'services/branches.c',
  'services/browser-input.c',
  'services/browser.c',
  'services/bundles.c',
  'services/engine.c',
  'services/files.c',
  'services/health.c',
  'services/images.c',
  'services/pools.c',
  'services/ports.c',
  'services/processes.c',
  'services/recordings.c',
  'services/reflection.c',
  'services/secrets.c',
  'services/tokens.c',
  'services/upkeep.c',
  'services/vms.c',
)
tined_sources += [descriptor_sources, health_proto, reflection_proto]

# tine-verify describes a bundle as the engine does.
bundle_summary_sources = files('calls/convert.c')

browser_input_source = files('services/browser-input.c')
