/* DELETE with its entry in tests/fuzz/meson.build. */
