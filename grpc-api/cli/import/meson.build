cli_sources += files('image-call.c', 'origin.c', 'verb.c')
