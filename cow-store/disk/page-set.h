/* A set of page numbers, at a cost that follows its members and not their range. Private to this
 * folder. Threads may share a set for as long as none adds to it. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* The pages from `first` up to, but not including, `end`. */
typedef struct {
    uint64_t first;
    uint64_t end;
} PageRun;

typedef struct PageSet PageSet;

PageSet *page_set_new(void);
void page_set_free(PageSet *set);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PageSet, page_set_free)

void page_set_add(PageSet *set, PageRun run);

/* Gives the first run of members in `*range`, and makes the range begin after it. False if there
 * is none. */
bool page_set_next_run(const PageSet *set, PageRun *range, PageRun *run);
