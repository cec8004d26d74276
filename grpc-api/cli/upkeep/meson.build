cli_sources += files('schedule.c', 'storage.c')
