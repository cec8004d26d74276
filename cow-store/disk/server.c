#include "cow-store/disk/server.h"

#include <unistd.h>

GStrv disk_server_argv(const char *program, const char *store_directory, const char *exports,
                       GError **error)
{
    if (access(program, X_OK) < 0) {
        fail_errno(error, "cannot run %s", program);
        return NULL;
    }
    return g_strdupv((char *[]){(char *)program, (char *)store_directory, (char *)exports, NULL});
}
