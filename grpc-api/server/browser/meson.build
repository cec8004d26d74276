tined_sources += files('input.c', 'screenshot-call.c', 'service.c', 'view-call.c', 'visit.c')
