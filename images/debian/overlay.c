#include "images/debian/overlay.h"

#include "images/packer.h"

static void add_text(Packer *packer, const char *path, const char *text)
{
    mode_t mode = g_str_has_prefix(text, "#!") ? 0755 : 0644;
    packer_add_file(packer, g_path_skip_root(path), mode, text, strlen(text));
}

static void add_recipe(Packer *packer, const Recipe *recipe)
{
    if (recipe->parent)
        add_recipe(packer, recipe->parent);
    for (const RecipeFile *file = recipe->files; file && file->path; file++)
        add_text(packer, file->path, file->content);
    for (const char *const *unit = recipe->masked_units; unit && *unit; unit++) {
        g_autofree char *path = g_build_filename("etc/systemd/system", *unit, NULL);
        packer_add_symlink(packer, path, "/dev/null");
    }
}

GBytes *overlay_pack(const Recipe *recipe, const char *sources, GError **error)
{
    g_autoptr(Packer) packer = packer_new(PACKER_TAR);
    add_text(packer, "/etc/apt/sources.list", sources);
    add_recipe(packer, recipe);
    return packer_finish(packer, error);
}
