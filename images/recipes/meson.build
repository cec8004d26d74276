images_sources += files('base.c', 'browser.c', 'build.c')
