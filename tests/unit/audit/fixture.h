/* An Audit in a folder of its own, with one trail, that of the VM "main". */
#pragma once

#include "engine/audit/reader.h"
#include "engine/audit/throttle.h"
#include "engine/audit/trail.h"

typedef struct {
    char *directory;
    Audit *audit;
    Trail *trail;
} Fixture;

void fixture_add_test(const char *path, void (*test)(Fixture *fixture, const void *unused));

/* Closes it and opens it again, as a new engine would. */
void fixture_reopen(Fixture *fixture);

/* A new VM's trail, which begins where `parent` now stands, if there is one. */
Trail *fixture_fork(Fixture *fixture, Trail *parent, const char *name);

char *trail_path(const Trail *trail, const char *suffix);
uint64_t trail_file_size(const Trail *trail, const char *suffix);
uint64_t trail_position(Trail *trail);

/* Reads it to the end, and frees it. */
GBytes *reader_drain(AuditReader *reader);

/* Packed Events in short, such as "main:created main:a.test main:a.test+2 main:gap(3,9 bytes)". */
char *events_summarize(GBytes *packed);

/* The same for a trail's whole record. */
char *record_summarize(const Trail *trail);
void record_expect(const Trail *trail, const char *summary);
