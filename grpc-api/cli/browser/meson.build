cli_sources += files('verbs.c')
