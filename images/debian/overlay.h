/* What a recipe lays over the installed packages. */
#pragma once

#include "images/recipe.h"

/* A tar archive of the files and masked units of `recipe` and its parents, the eldest first, and of
 * `sources` as apt's list. */
GBytes *overlay_pack(const Recipe *recipe, const char *sources, GError **error);
