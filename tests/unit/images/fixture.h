/* What the tests of images/ share. */
#pragma once

#include "cow-store/base/error.h"

/* A private folder, removed with its content at the end of the scope. */
typedef char Scratch;
Scratch *scratch_new(void);
void scratch_free(Scratch *scratch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Scratch, scratch_free)

/* Makes the folders above `name` too. Returns the path; free it with g_free(). */
char *scratch_write(const Scratch *scratch, const char *name, const void *data, size_t size);
void scratch_write_text(const Scratch *scratch, const char *name, const char *text);

/* A line for each entry: "MODE PATH DETAIL", with its content, target or device. */
char *describe_archive(GBytes *archive);

void assert_error_says(const GError *error, TineError code, const char *words);

/* The process has ended, though its new parent may not have reaped it yet. */
void assert_process_ends(int pid);
