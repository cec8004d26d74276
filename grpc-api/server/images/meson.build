tined_sources += files('build.c', 'import.c', 'intake.c', 'service.c')
