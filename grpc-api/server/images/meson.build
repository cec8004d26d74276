tined_sources += files('build.c', 'event.c', 'import.c', 'service.c')
