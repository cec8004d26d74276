subdir('link')
subdir('forward')
