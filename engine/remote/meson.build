engine_sources += files('outlook.c', 'tokens.c')
