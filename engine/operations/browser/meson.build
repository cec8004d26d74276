# The page of a guest's Chromium, reached through its debugging port.
browser_dependencies = [json, link, dependency('libsoup-3.0'), cc.find_library('wslay')]

browser = declare_dependency(
  link_with: static_library(
    'browser',
    'devtools.c',
    'json.c',
    'response.c',
    'screencast.c',
    'screenshot.c',
    'tabs.c',
    'websocket.c',
    dependencies: browser_dependencies,
  ),
  dependencies: browser_dependencies,
)

engine_dependencies += browser
