#include "images/recipes/recipe.h"

static const char *const packages[] = {"gcc", "git", "libc6-dev", "make", "python3", NULL};

const Recipe recipe_build = {
    .name = "build",
    .summary = "base, with gcc, make, git and Python",
    .parent = &recipe_base,
    .disk_bytes = UINT64_C(8) << 30,
    .packages = packages,
};
