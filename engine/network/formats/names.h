/* The addresses that stand for names in a guest. Each allowed name is answered with an address of
 * its own, so a connection tells which name it is for, even where names share a real address. A
 * name has one stand-in for when its real address is public, and another for when it is not. No
 * I/O. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    /* Past this, the name that has gone unused for longest is forgotten. */
    NAMES_LIMIT = 4096
};

typedef struct Names Names;

typedef struct {
    GList in_order;
    uint32_t address;
    char text[];
} Name;

Names *names_new(void);
void names_free(Names *names);

bool names_range_contains(uint32_t address);

/* These two count as a use. A result is NULL if there is none, and lasts until a name is added. */
const Name *names_find(Names *names, const char *text, bool is_public);
const Name *names_find_address(Names *names, uint32_t address);

/* Gives a new name an address. One that was given before is the last to be given again. */
const Name *names_add(Names *names, const char *text, bool is_public);

/* Adds a pair, in place of any that has the same address, or the same name in that range. */
const Name *names_put(Names *names, const char *text, uint32_t address);

/* Of Name, the least recently used first. */
const GList *names_list(const Names *names);
