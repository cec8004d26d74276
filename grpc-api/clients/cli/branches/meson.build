cli_sources += files('diff.c', 'difference.c', 'race.c')
