tined_sources += files('compare.c', 'race.c', 'service.c')
