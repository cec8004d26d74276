engine_sources += files('import.c', 'spool.c')
