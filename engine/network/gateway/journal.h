/* The file that keeps a running guest's network state for the next engine. A record is added before
 * the guest can learn of it. Nothing is synced: the guest would not outlive a power cut either. */
#pragma once

#include "cow-store/base/error.h"

typedef struct Journal Journal;

/* Gives the whole present state. */
typedef GBytes *(*JournalStateFunc)(void *data);

/* What an earlier engine left, or NULL. */
GBytes *journal_load(const char *path);

Journal *journal_new(const char *path, JournalStateFunc get_state, void *data, GError **error);

/* Leaves the file. */
void journal_free(Journal *journal);

/* The present state must already include `record`. If the disk is full, the guest's network goes on
 * and the file catches up later. */
void journal_add(Journal *journal, const GByteArray *record);
