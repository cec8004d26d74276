engine_sources += files('evidence.c', 'export.c', 'import.c')
