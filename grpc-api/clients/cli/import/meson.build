cli_sources += files('origin.c', 'verb.c')
