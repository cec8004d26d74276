#include "images/recipes/recipe.h"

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
