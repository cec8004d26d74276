# Each folder uses only those before it.
subdir('proto/tine/v1')
subdir('proto/standard')
subdir('transport')
subdir('server')
subdir('clients')
