#include "engine/vm/quarantine.h"

#include <unistd.h>

#include "cow-store/base/file.h"

/* The new go in before the old go out, so that none which is still damaged is ever missing. */
bool quarantine_replace(const Home *home, const GArray *trees, GError **error)
{
    g_autofree char *folder = home_path(home, HOME_DAMAGED, NULL);
    if (trees->len == 0)
        return path_remove(folder, error);
    if (!directory_make(folder, 0700, error))
        return false;

    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < trees->len; i++) {
        char *name = page_id_to_text(&g_array_index(trees, Tree, i).root);
        g_autofree char *path = g_build_filename(folder, name, NULL);
        g_hash_table_add(names, name);
        if (!file_save(path, "", 0, error))
            return false;
    }
    g_auto(GStrv) present = directory_list(folder);
    for (char **name = present; *name; name++) {
        g_autofree char *path = g_build_filename(folder, *name, NULL);
        if (!g_hash_table_contains(names, *name) && !path_remove(path, error))
            return false;
    }
    return directory_sync(folder, error) && directory_sync(home_directory(home), error);
}

static bool is_quarantined(const Home *home, const Tree *tree)
{
    if (tree->size_bytes == 0)
        return false;
    g_autofree char *name = page_id_to_text(&tree->root);
    g_autofree char *path = home_path(home, HOME_DAMAGED, name);
    return access(path, F_OK) == 0;
}

bool quarantine_check_content(const Home *home, const Content *content, GError **error)
{
    if (is_quarantined(home, &content->disk))
        return fail(error, TINE_ERROR_DAMAGED,
                    "its disk is damaged in the store; 'tine fsck' names all that is affected");
    if (is_quarantined(home, &content->memory))
        return fail(error, TINE_ERROR_DAMAGED,
                    "its memory is damaged in the store; its disk is sound, and boots with --cold");
    return true;
}

bool quarantine_check_vm(const Vm *vm, GError **error)
{
    Tree disk = vm->disk ? disk_base(vm->disk) : (Tree){0};
    if (is_quarantined(vm->platform->home, &disk))
        return fail(error, TINE_ERROR_DAMAGED,
                    "its disk stands on pages that are damaged in the store; 'tine rollback "
                    "--discard' gives it a sound snapshot");
    if (vm->process && is_quarantined(vm->platform->home, ram_image(vm->process->ram)))
        return fail(error, TINE_ERROR_DAMAGED,
                    "its memory stands on pages that are damaged in the store; stop and resume it, "
                    "or use 'tine rollback --discard'");
    return true;
}
