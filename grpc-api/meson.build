subdir('proto/tine/v1')
subdir('transport')
subdir('server')
subdir('cli')
