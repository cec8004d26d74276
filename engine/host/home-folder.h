/* The home, held open and locked for as long as its engine runs, so that the engine can tell when
 * it has been renamed or deleted. Any thread may call. Asking for its state costs a few stat()
 * calls. */
#pragma once

#include "cow-store/base/error.h"

typedef struct HomeFolder HomeFolder;

/* Makes it if need be. Fails with TINE_ERROR_HOME_IN_USE if another engine has it. */
HomeFolder *home_folder_open(const char *path, GError **error);
void home_folder_free(HomeFolder *home);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HomeFolder, home_folder_free)

/* From now on, a home that loses its store counts as deleted. Call it once, before other threads
 * know of `home`. */
bool home_folder_watch_store(HomeFolder *home, const char *name, GError **error);

typedef enum {
    HOME_IN_PLACE,
    HOME_MOVED, /* or its store was replaced: it must be opened anew */
    HOME_DELETED,
} HomeState;

HomeState home_folder_state(const HomeFolder *home);

/* Fails with TINE_ERROR_UNAVAILABLE unless it is in place. */
bool home_folder_check(const HomeFolder *home, GError **error);

/* Where it is now. NULL if no path leads to it, or if its store was moved aside: another may be
 * only half copied into its place. Free with g_free(). */
char *home_folder_locate(const HomeFolder *home);
