#include "images/programs/program.h"

char *program_find_own(const char *name, GError **error)
{
    g_autofree char *self = g_file_read_link("/proc/self/exe", error);
    if (!self)
        return NULL;
    g_autofree char *directory = g_path_get_dirname(self);
    const char *places[] = {".", "../" HELPER_DIR};
    for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
        g_autofree char *path = g_build_filename(directory, places[i], name, NULL);
        if (g_file_test(path, G_FILE_TEST_IS_REGULAR))
            return g_canonicalize_filename(path, NULL);
    }
    fail(error, TINE_ERROR_WRONG_STATE, "%s is missing from the installation in %s; reinstall Tine",
         name, directory);
    return NULL;
}

char *program_find(const char *name, const char *package, GError **error)
{
    g_autofree char *path = g_find_program_in_path(name);
    if (path)
        return g_canonicalize_filename(path, NULL);
    fail(error, TINE_ERROR_WRONG_STATE, "%s is not on PATH; install the package %s", name, package);
    return NULL;
}

bool program_check(const char *name, const char *package, GError **error)
{
    g_autofree char *path = program_find(name, package, error);
    return path != NULL;
}
