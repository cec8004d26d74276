/* The built-in images, as data. Everything here is constant, and lives as long as the program. */
#pragma once

#include <stdint.h>

#include "cow-store/base/error.h"

/* A file to put in the image, owned by root, and executable if it begins with "#!". Folders above
 * it are made as needed. */
typedef struct {
    const char *path;
    const char *content;
} RecipeFile;

/* One of Tine's own installed files, to put in the image. */
typedef struct {
    const char *path;
    const char *name;
} RecipeProgram;

/* A recipe adds to its parent. Each list ends with NULL, and may itself be NULL. */
typedef struct Recipe Recipe;
struct Recipe {
    const char *name;
    const char *summary;
    const Recipe *parent;
    uint64_t disk_bytes;
    /* Raise this when the image must be built again although the rest is unchanged, as after a fix
     * to one of its programs or to the builder. */
    unsigned revision;
    const char *const *packages;     /* Debian's */
    const char *const *masked_units; /* systemd's */
    const RecipeFile *files;
    const RecipeProgram *programs;
    const char *setup; /* shell commands for root to run in the image, last of all; may be NULL */
};

/* The release of Debian that every recipe is written for, whatever the host runs. */
#define RECIPE_RELEASE "bookworm"

/* Each has a file in this folder. */
extern const Recipe recipe_base;
extern const Recipe recipe_browser;
extern const Recipe recipe_build;

/* Every built-in recipe, then NULL. */
const Recipe *const *recipe_list(void);

/* NULL if no built-in image has this name. */
const Recipe *recipe_find(const char *name);

/* A hash of all that the recipe and its parents put in an image. Free with g_free(). */
char *recipe_hash(const Recipe *recipe);

/* A tar archive to unpack over the installed packages: `sources` as apt's list, and the files and
 * masked units of `recipe`, after those of its parents. Blocks. */
GBytes *recipe_pack_overlay(const Recipe *recipe, const char *sources, GError **error);
