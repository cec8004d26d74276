#include "grpc-api/clients/common/copy/location.h"

#include <string.h>

Location location_parse(const char *text)
{
    bool has_kind = g_str_has_prefix(text, "vm/") || g_str_has_prefix(text, "snapshot/");
    const char *name = has_kind ? strchr(text, '/') + 1 : text;
    const char *colon = name + strcspn(name, ":/");
    if (*colon != ':' || colon == name || *name == '.')
        return (Location){.text = text, .path = text};
    return (Location){text, g_strndup(text, (size_t)(colon - text)), colon[1] ? colon + 1 : "/"};
}

void location_clear(Location *location)
{
    g_clear_pointer(&location->vm, g_free);
}

char *location_target(const Location *source, Found at_source, const Location *destination,
                      Found at_destination, GError **error)
{
    if (at_destination == FOUND_FOLDER) {
        g_autofree char *name = g_path_get_basename(source->path);
        bool nameless = g_str_equal(name, "..") || g_str_equal(name, "/");
        return g_build_filename(destination->path, nameless ? "." : name, NULL);
    }
    if (at_source == FOUND_FOLDER && at_destination == FOUND_OTHER) {
        fail(error, TINE_ERROR_EXISTS, "cannot copy the folder %s onto %s, which is not a folder",
             source->text, destination->text);
        return NULL;
    }
    char *target = g_strdup(destination->path);
    size_t length = strlen(target);
    while (length > 1 && (g_str_has_suffix(target, "/") || g_str_has_suffix(target, "/.")))
        target[--length] = '\0';
    if (at_source != FOUND_FOLDER && destination->path[length]) {
        fail(error, TINE_ERROR_NOT_FOUND, "there is no folder %s to copy into", destination->text);
        g_clear_pointer(&target, g_free);
    }
    return target;
}
