#include "images/recipe.h"

#include "images/recipes/recipes.h"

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
