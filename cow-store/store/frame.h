/* The encoding of a frame: the ids of some objects of one size, then their content, compressed
 * together. An object is a page or a tree node. Private to this folder; does no I/O. */
#pragma once

#include <glib.h>

#include "cow-store/store/page.h"

enum {
    FRAME_CONTENT_BYTES = 128 * 1024,
    FRAME_MAX_OBJECTS = 256,
};

typedef struct {
    const PageId *id;
    const void *content;
} FrameObject;

/* A view of an encoded frame, which it points into. */
typedef struct {
    size_t object_bytes;
    size_t count;
    const PageId *ids;
    const void *compressed;
    size_t compressed_bytes;
} Frame;

/* How many objects of this size fill a frame. */
size_t frame_capacity(size_t object_bytes);

GBytes *frame_compress(const FrameObject *objects, size_t count, size_t object_bytes);

/* These return false on damage. The content is not compared with the ids. */
bool frame_parse(Frame *frame, const void *data, size_t size);
bool frame_decompress(const Frame *frame, void *content);
