engine_sources += files('spool.c')
