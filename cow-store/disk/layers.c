#include "cow-store/disk/layers.h"

#include <errno.h>
#include <fcntl.h>

#include "cow-store/base/file.h"
#include "cow-store/tree/splice.h"

static void reader_advance(Reader *reader, uint64_t end)
{
    if (reader->buffer)
        reader->buffer += end - reader->offset;
    reader->offset = end;
}

static bool base_read(const Layers *layers, const Reader *reader, uint64_t end, GError **error)
{
    const Tree *tree = &layers->base.tree;
    PageRun run = {reader->offset / PAGE_BYTES, page_count_for(end)};
    read_ahead_note(layers->ahead, tree, run);
    if (!reader->buffer)
        return tree_splice(layers->store, tree, run.first, run.end, reader->pipe_fd, error);
    return tree_read(layers->store, tree, reader->buffer, end - reader->offset, reader->offset,
                     error);
}

static bool overlay_read(const Overlay *overlay, const Reader *reader, uint64_t end)
{
    if (reader->buffer)
        return file_read_at(overlay->fd, reader->buffer, end - reader->offset, reader->offset);
    errno = EIO; /* for a file that ends early */
    for (off_t offset = (off_t)reader->offset; (uint64_t)offset < end;)
        if (splice(overlay->fd, &offset, reader->pipe_fd, NULL, end - offset, SPLICE_F_NONBLOCK) <=
            0)
            return false;
    return true;
}

/* Reads on up to `end`, from the base and its first `depth` overlays. */
static bool read_to_depth(const Layers *layers, size_t depth, Reader *reader, uint64_t end,
                          GError **error)
{
    if (reader->offset >= end)
        return true;
    if (depth == 0) {
        bool done = base_read(layers, reader, end, error);
        reader_advance(reader, end);
        return done;
    }
    const Overlay *overlay = layers->overlays->pdata[depth - 1];
    PageRun rest = {reader->offset / PAGE_BYTES, page_count_for(end)}, run;
    while (page_set_next_run(overlay->pages, &rest, &run)) {
        uint64_t stop = MIN(run.end * PAGE_BYTES, end);
        if (!read_to_depth(layers, depth - 1, reader, run.first * PAGE_BYTES, error))
            return false;
        if (!overlay_read(overlay, reader, stop))
            return fail_errno(error, "cannot read %s", overlay->path);
        reader_advance(reader, stop);
    }
    return read_to_depth(layers, depth - 1, reader, end, error);
}

bool layers_read(const Layers *layers, Reader reader, size_t size, GError **error)
{
    return read_to_depth(layers, layers->overlays->len, &reader, reader.offset + size, error);
}
