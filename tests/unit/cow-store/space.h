/* Collecting and checking a fixture's store, and injecting faults. Failures abort the test. */
#pragma once

#include "cow-store/space/space.h"
#include "tests/unit/cow-store/fixture.h"

bool fixture_try_collect(Fixture *fixture, Task *task, Collected *collected, GError **error);
Collected fixture_collect(Fixture *fixture);

/* Checks the store, and then gives the damage to each of the trees. */
StoreCheck fixture_check(Fixture *fixture, const Tree *trees, TreeDamage *damages, size_t count);

/* The store is sound, and has all of the tree, which holds `data`. No cache can make it seem so. */
void assert_tree_survives(Fixture *fixture, const Tree *tree, const void *data);

uint64_t fixture_bytes_in_use(Fixture *fixture);
uint64_t fixture_bytes_on_disk(Fixture *fixture);

/* Lets this process, and those that it starts, meet faults: see fault.h. Call it before any thread
 * starts, and faults_end() at the end. */
void faults_begin(void);
void faults_end(void);
void faults_arm(const char *point, const char *action);
void faults_await(const char *point);
void faults_release(const char *point);
