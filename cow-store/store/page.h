/* The unit of storage, and its name. Any thread may call. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    PAGE_BYTES = 4096,
    PAGE_ID_BYTES = 32,
};

/* The SHA-256 of a page or of a tree node. Content that is all zeros has the all-zero id instead,
 * and is never stored. */
typedef struct {
    uint8_t bytes[PAGE_ID_BYTES];
} PageId;

bool bytes_are_zero(const void *data, size_t size);

PageId page_id_of(const void *data, size_t size);
bool page_id_matches(const PageId *id, const void *data, size_t size);
bool page_id_is_zero(const PageId *id);
bool page_id_equal(const PageId *a, const PageId *b);

/* A set of structs that each begin with a PageId, by which they are found. */
GHashTable *page_id_set_new(GDestroyNotify free_member);

/* 64 hexadecimal digits. Free with g_free(). */
char *page_id_to_text(const PageId *id);

/* Room for `count` pages, which is not cleared. It is aligned, since some processors copy pages
 * five times slower to where malloc() puts a large block. Declare it `auto_pages`. */
void *pages_new(size_t count);
void pages_clear(void *pointer_to_pages);
#define auto_pages __attribute__((cleanup(pages_clear)))

/* How many pages it takes to hold `size_bytes`. */
static inline uint64_t page_count_for(uint64_t size_bytes)
{
    return size_bytes / PAGE_BYTES + (size_bytes % PAGE_BYTES != 0);
}
