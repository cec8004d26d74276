tined_sources += files('build.c', 'import.c', 'service.c')
