cli_sources += files('schedule.c')
