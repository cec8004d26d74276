#include "grpc-api/clients/common/copy/tree-path.h"

#include <string.h>

#include "cow-store/base/scope.h"

char *bytes_to_string(ProtobufCBinaryData bytes)
{
    if (bytes.len == 0)
        return g_strdup("");
    return memchr(bytes.data, '\0', bytes.len) ? NULL : g_strndup((char *)bytes.data, bytes.len);
}

char *tree_path_read(ProtobufCBinaryData path, GError **error)
{
    g_autofree char *text = bytes_to_string(path);
    g_auto(GStrv) names = g_strsplit(text ?: "", "/", -1);
    bool plain = text != NULL;
    for (char **name = names; plain && *name; name++)
        plain = **name && !g_str_equal(*name, ".") && !g_str_equal(*name, "..");
    if (!plain) {
        fail(error, TINE_ERROR_DENIED, "refused the path '%.*s' from the guest, which is not plain",
             (int)MIN(path.len, PATH_MAX), (const char *)path.data);
        return NULL;
    }
    return g_steal_pointer(&text);
}

int tree_open_parent(int top, GStrv names)
{
    int folder = fcntl(top, F_DUPFD_CLOEXEC, 0);
    for (; names[1] && folder >= 0; names++) {
        auto_fd int parent = folder;
        folder = openat(parent, *names, O_PATH | OPEN_FOLDER);
    }
    return folder;
}
