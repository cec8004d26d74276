browser_input_source = files('input.c')
tined_sources += browser_input_source
tined_sources += files('screenshot-call.c', 'service.c', 'view-call.c', 'visit.c')
