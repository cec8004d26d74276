/* Calls a function for each index up to a count, on several threads, and keeps the first error. One
 * thread at a time may use a Workers. */
#pragma once

#include "cow-store/base/error.h"

typedef struct Workers Workers;
typedef bool (*WorkerFunc)(size_t index, void *data, GError **error);

/* The calls begin in the order of their indexes, and none begins once one has failed. This does not
 * block. */
Workers *workers_start(size_t count, size_t thread_count, WorkerFunc work, void *data);

/* Each of these two waits for the threads, and frees `workers`. The second first drops the calls
 * that have not begun. */
bool workers_finish(Workers *workers, GError **error);
void workers_abort(Workers *workers);
