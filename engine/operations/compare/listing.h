/* What tine-scan found in a guest, once it has been checked. No I/O. */
#pragma once

#include <stdint.h>

#include "cow-store/base/error.h"
#include "guest-agent/wire/agent.pb-c.h"

typedef struct {
    uint64_t offset;
    uint64_t disk_offset;
    uint64_t size_bytes;
} FileExtent;

/* An extended attribute. */
typedef struct {
    char *name;
    GBytes *value;
} ListedAttribute;

typedef struct {
    char *path; /* absolute, with no empty name, "." or ".." */
    Agent__FileType type;
    uint32_t mode, uid, gid;
    uint64_t size_bytes;
    int64_t modified_unix_s;
    uint32_t modified_ns;
    char *link_target;     /* NULL but for a symlink */
    char *device;          /* such as "character 1:3"; NULL but for a device */
    GPtrArray *attributes; /* sorted by name; NULL if there are none */
    /* A regular file has at most one of these. What they leave out is zeros. */
    GArray *extents; /* ascending, and within both the file and the disk */
    GByteArray *data;
} ListedFile;

typedef struct {
    int32_t pid;
    uint32_t uid;
    char *command;
} ListedProcess;

typedef struct {
    bool udp;
    char *address;
    uint32_t port;
} ListedPort;

/* Each array is sorted by its listed_*_compare(). No two files have one path. */
typedef struct {
    GPtrArray *files;
    GPtrArray *git_files; /* as scan.proto describes them */
    GPtrArray *processes;
    GPtrArray *ports;
} Listing;

/* Any bytes are safe to give it. */
Listing *listing_parse(const uint8_t *bytes, size_t size, uint64_t disk_bytes, GError **error);
void listing_free(Listing *listing);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Listing, listing_free)

/* These take pointers to elements, as g_ptr_array_sort() gives. All that is in a folder comes right
 * after it. Processes are alike if they have the same user and command. */
int listed_file_compare(const void *first, const void *second);
int listed_attribute_compare(const void *first, const void *second);
int listed_process_compare(const void *first, const void *second);
int listed_port_compare(const void *first, const void *second);

/* In one of a listing's arrays of files, or NULL. */
const ListedFile *listed_file_find(const GPtrArray *files, const char *path);

/* Absolute, with no empty name, "." or "..". Free with g_free(). */
char *path_make_plain(const char *path);

/* The part of `path` below `folder`, which is empty for the folder itself, or else NULL. */
const char *path_below(const char *path, const char *folder);

/* The file as the agent would describe it, under `path`. The result borrows from both. */
Agent__FileInfo listed_file_describe(const ListedFile *file, const char *path);
