cli_sources += files('image-call.c', 'verb.c')
