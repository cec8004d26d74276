cli_sources += files('sources.c', 'tar.c', 'verb.c')
