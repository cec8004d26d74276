/* FORWARD */
#include "images/recipes/recipe.h"
