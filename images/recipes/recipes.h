/* One recipe to a file. Other folders find them through images/recipe.h. */
#pragma once

#include "images/recipe.h"

extern const Recipe recipe_base;
extern const Recipe recipe_browser;
extern const Recipe recipe_build;
