#include "images/formats/initramfs.h"
#include "images/recipes/recipe.h"
#include "tests/unit/images/fixture.h"

static void test_agent_becomes_init(void)
{
    g_autoptr(Scratch) scratch = scratch_new();
    g_autofree char *agent = scratch_write(scratch, "agent", "code!", 5);

    g_autoptr(GBytes) archive = initramfs_wrap_agent(agent, NULL);

    g_autofree char *entries = describe_archive(archive);
    g_assert_cmpstr(entries, ==, "40755 dev \n20600 dev/console 5:1\n100755 init code!\n");
    g_assert_cmpmem(g_bytes_get_data(archive, NULL), 6, "070701", 6);
    /* The kernel finds a following archive only at a multiple of four. */
    g_assert_cmpuint(g_bytes_get_size(archive) % 4, ==, 0);
}

static void test_missing_agent_is_named(void)
{
    g_autoptr(GError) error = NULL;
    g_assert_null(initramfs_wrap_agent("/nonexistent/tine-agent", &error));
    assert_error_says(error, TINE_ERROR_FILE_MISSING, "/nonexistent/tine-agent");
}

static void test_recipe_is_laid_over_its_parent(void)
{
    const Recipe parent = {
        .files = (const RecipeFile[]){{"/etc/motd", "old"}, {NULL, NULL}},
        .masked_units = (const char *[]){"noisy.timer", NULL},
    };
    const Recipe child = {
        .parent = &parent,
        .files = (const RecipeFile[]){{"/etc/motd", "new"}, {NULL, NULL}},
    };

    g_autoptr(GBytes) archive = recipe_pack_overlay(&child, "sources", NULL);

    g_autofree char *entries = describe_archive(archive);
    g_assert_cmpstr(entries, ==,
                    "100644 etc/apt/sources.list sources\n"
                    "100644 etc/motd old\n"
                    "120777 etc/systemd/system/noisy.timer /dev/null\n"
                    "100644 etc/motd new\n");
}

static void test_every_recipe_is_found_by_name(void)
{
    g_assert_nonnull(recipe_find("base"));
    g_assert_null(recipe_find("bas"));
    for (const Recipe *const *recipe = recipe_list(); *recipe; recipe++)
        g_assert_true(recipe_find((*recipe)->name) == *recipe);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/archives/agent-becomes-init", test_agent_becomes_init);
    g_test_add_func("/archives/missing-agent-is-named", test_missing_agent_is_named);
    g_test_add_func("/archives/recipe-is-laid-over-its-parent",
                    test_recipe_is_laid_over_its_parent);
    g_test_add_func("/archives/every-recipe-is-found-by-name", test_every_recipe_is_found_by_name);
    return g_test_run();
}
