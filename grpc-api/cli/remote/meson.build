cli_sources += files(
  '../../../engine/forward/tcp-owner.c',
  '../../../engine/forward/tcp-socket.c',
  'remote.c',
  'tunnel.c',
)

connector_sources = files('connector.c')
