cli_sources += files('completion.c', 'help.c')

manual_sources = files('manual.c')
