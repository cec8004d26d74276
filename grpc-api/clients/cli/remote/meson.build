cli_sources += files('remote.c', 'tunnel.c')
connector_sources = files('connector.c')
