cli_sources += files('diff.c', 'race.c')
