/* `tine __complete LINE`, which only the scripts in packaging/completion call. */
#pragma once

/* `line` is a command line up to the cursor. The first line printed says which paths the shell
 * should offer too: "files", "folders" or "none". Each later one has a word that needs no quoting,
 * a space, and perhaps a description. After "--option=" the words are values alone.
 *
 * Names come from an engine that is already running. This never starts one. */
void completion_print(const char *line);
