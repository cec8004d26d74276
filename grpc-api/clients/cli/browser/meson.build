cli_sources += files('screenshot.c', 'view.c')

subdir('viewer')
