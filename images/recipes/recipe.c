#include "images/recipes/recipe.h"

#include <inttypes.h>

#include "cow-store/base/file.h"
#include "images/formats/packer.h"
#include "images/programs/program.h"

const Recipe *const *recipe_list(void)
{
    static const Recipe *const recipes[] = {&recipe_base, &recipe_browser, &recipe_build, NULL};
    return recipes;
}

const Recipe *recipe_find(const char *name)
{
    for (const Recipe *const *recipe = recipe_list(); *recipe; recipe++)
        if (g_str_equal((*recipe)->name, name))
            return *recipe;
    return NULL;
}

/* With its NUL, so that neighbours cannot run together. */
static void hash_text(GChecksum *hash, const char *text)
{
    g_checksum_update(hash, (const guchar *)text, (gssize)strlen(text) + 1);
}

static void hash_list(GChecksum *hash, const char *const *list)
{
    for (; list && *list; list++)
        hash_text(hash, *list);
    hash_text(hash, "");
}

char *recipe_hash(const Recipe *recipe)
{
    g_autoptr(GChecksum) hash = g_checksum_new(G_CHECKSUM_SHA256);
    hash_text(hash, RECIPE_RELEASE);
    for (; recipe; recipe = recipe->parent) {
        g_autofree char *numbers =
            g_strdup_printf("%u %" PRIu64, recipe->revision, recipe->disk_bytes);
        hash_list(hash, (const char *[]){numbers, recipe->setup, NULL});
        hash_list(hash, recipe->packages);
        hash_list(hash, recipe->masked_units);
        for (const RecipeFile *file = recipe->files; file && file->path; file++)
            hash_list(hash, (const char *[]){file->path, file->content, NULL});
        for (const RecipeProgram *program = recipe->programs; program && program->path; program++)
            hash_list(hash, (const char *[]){program->path, program->name, NULL});
    }
    return g_strdup(g_checksum_get_string(hash));
}

static void add_text(Packer *packer, const char *path, const char *text)
{
    mode_t mode = g_str_has_prefix(text, "#!") ? 0755 : 0644;
    packer_add_file(packer, g_path_skip_root(path), mode, text, strlen(text));
}

static bool add_program(Packer *packer, const RecipeProgram *program, GError **error)
{
    g_autofree char *source = program_find_own(program->name, error);
    size_t size;
    g_autofree char *content = source ? file_load(source, &size, error) : NULL;
    if (content)
        packer_add_file(packer, g_path_skip_root(program->path), 0755, content, size);
    return content != NULL;
}

static bool add_recipe(Packer *packer, const Recipe *recipe, GError **error)
{
    if (recipe->parent && !add_recipe(packer, recipe->parent, error))
        return false;
    for (const RecipeFile *file = recipe->files; file && file->path; file++)
        add_text(packer, file->path, file->content);
    for (const char *const *unit = recipe->masked_units; unit && *unit; unit++) {
        g_autofree char *path = g_build_filename("etc/systemd/system", *unit, NULL);
        packer_add_symlink(packer, path, "/dev/null");
    }
    for (const RecipeProgram *program = recipe->programs; program && program->path; program++)
        if (!add_program(packer, program, error))
            return false;
    return true;
}

GBytes *recipe_pack_overlay(const Recipe *recipe, const char *sources, GError **error)
{
    g_autoptr(Packer) packer = packer_new(PACKER_TAR);
    add_text(packer, "/etc/apt/sources.list", sources);
    return add_recipe(packer, recipe, error) ? packer_finish(packer, error) : NULL;
}
