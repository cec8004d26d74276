cli_sources += files(
  '../../../engine/forward/tcp-owner.c',
  '../../../engine/forward/tcp-socket.c',
  'remote.c',
  'token.c',
  'tunnel.c',
)

connector_sources = files('connector.c')
