tined_sources += files('service.c')
