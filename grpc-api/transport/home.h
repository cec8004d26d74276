/* The home: the folder that holds all of an engine's state, and where its clients find it. Results
 * are absolute paths that need not exist; free them with g_free(). */
#pragma once

/* `chosen` unless it is NULL or empty. Otherwise $TINE_HOME, or failing that /var/lib/tine for root
 * and $XDG_DATA_HOME/tine for everybody else. */
char *home_locate(const char *chosen);

/* Where the engine of `home` listens. */
char *home_socket_path(const char *home);
