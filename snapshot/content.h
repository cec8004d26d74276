/* A guest at one instant, as trees, and the conversion between trees and their records. */
#pragma once

#include "cow-store/tree/tree.h"
#include "snapshot/records.pb-c.h"

typedef struct {
    Tree disk;
    Tree memory;  /* of size 0 where there is only a disk */
    Tree devices; /* QEMU's migration stream, without the RAM */
    Tree network; /* of size 0 where there is none */
    bool has_placeholders;
} Content;

/* The records are from an Entry, which has been checked. */
Tree tree_from_record(const Record__Tree *record);
Content content_from_record(const Record__Content *record);

bool content_has_memory(const Content *content);

/* The record borrows from `tree`. */
Record__Tree tree_to_record(const Tree *tree);

/* Room for the parts of a record. */
typedef struct {
    Record__Content record;
    Record__Tree disk, memory, devices, network;
} ContentDraft;

/* The record borrows from both arguments. */
Record__Content *content_to_record(const Content *content, ContentDraft *draft);
