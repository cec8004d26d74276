cli_sources += files('verb.c')
