#include "engine/vm/console.h"

#include <glib-unix.h>
#include <sys/socket.h>

#include "cow-store/base/scope.h"

enum {
    KEPT_BYTES = 256 * 1024,
    LAST_LINES_BYTES = 8 * 1024,
};

struct Console {
    GMainContext *loop;
    pthread_mutex_t lock;
    int fd;
    GSource *reader;
    GPtrArray *watches;
    uint8_t *ring;
    uint64_t end; /* how much has ever been read */
};

Console *console_new(GMainContext *loop)
{
    Console *console = g_atomic_rc_box_new(Console);
    *console = (Console){
        .loop = loop,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .fd = -1,
        .watches = g_ptr_array_new_with_free_func((GDestroyNotify)g_source_unref),
        .ring = g_malloc(KEPT_BYTES),
    };
    return console;
}

Console *console_ref(Console *console)
{
    return g_atomic_rc_box_acquire(console);
}

static void console_clear(void *data)
{
    Console *console = data;
    g_ptr_array_unref(console->watches);
    g_free(console->ring);
}

void console_unref(Console *console)
{
    g_atomic_rc_box_release_full(console, console_clear);
}

/* The next three need the lock. */

static void wake_watches(Console *console)
{
    for (size_t i = console->watches->len; i-- > 0;) {
        if (g_source_is_destroyed(console->watches->pdata[i]))
            g_ptr_array_remove_index_fast(console->watches, i);
        else
            g_source_set_ready_time(console->watches->pdata[i], 0);
    }
}

static ssize_t receive(Console *console)
{
    size_t at = console->end % KEPT_BYTES;
    ssize_t size = recv(console->fd, console->ring + at, KEPT_BYTES - at, MSG_DONTWAIT);
    if (size > 0)
        console->end += size;
    return size;
}

static void disconnect(Console *console)
{
    if (console->reader)
        g_source_destroy(console->reader);
    g_clear_pointer(&console->reader, g_source_unref);
    fd_clear(&console->fd);
}

static gboolean on_readable(int fd, GIOCondition condition, void *data)
{
    Console *console = data;
    LOCK_SCOPE(&console->lock);
    if (console->reader != g_main_current_source())
        return G_SOURCE_REMOVE; /* another thread has just detached it */
    ssize_t size = receive(console);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        disconnect(console);
    wake_watches(console);
    return G_SOURCE_CONTINUE;
}

void console_attach(Console *console, int fd)
{
    LOCK_SCOPE(&console->lock);
    disconnect(console);
    console->fd = fd;
    console->reader = g_unix_fd_source_new(fd, G_IO_IN);
    g_source_set_callback(console->reader, G_SOURCE_FUNC(on_readable), console_ref(console),
                          (GDestroyNotify)console_unref);
    g_source_attach(console->reader, console->loop);
}

void console_detach(Console *console)
{
    LOCK_SCOPE(&console->lock);
    uint64_t limit = console->end + KEPT_BYTES;
    while (console->fd >= 0 && console->end < limit && receive(console) > 0)
        continue;
    disconnect(console);
    wake_watches(console);
}

bool console_is_attached(Console *console)
{
    LOCK_SCOPE(&console->lock);
    return console->fd >= 0;
}

/* With the lock held. */
static size_t copy_out(Console *console, uint64_t *offset, uint8_t *data, size_t size)
{
    *offset = CLAMP(*offset, console->end - MIN(console->end, KEPT_BYTES), console->end);
    size = MIN(size, console->end - *offset);
    size_t at = *offset % KEPT_BYTES, first = MIN(size, KEPT_BYTES - at);
    memcpy(data, console->ring + at, first);
    memcpy(data + first, console->ring, size - first);
    *offset += size;
    return size;
}

size_t console_read(Console *console, uint64_t *offset, void *data, size_t size)
{
    LOCK_SCOPE(&console->lock);
    return copy_out(console, offset, data, size);
}

size_t console_write(Console *console, const void *data, size_t size)
{
    LOCK_SCOPE(&console->lock);
    if (console->fd < 0)
        return size;
    ssize_t sent = send(console->fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN ? 0 : size;
    return sent;
}

char *console_last_lines(Console *console, unsigned count)
{
    uint8_t tail[LAST_LINES_BYTES];
    LOCK_SCOPE(&console->lock);
    uint64_t offset = console->end - MIN(console->end, sizeof tail);
    size_t size = copy_out(console, &offset, tail, sizeof tail);

    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < size; i++)
        if (tail[i] == '\n' || g_ascii_isprint(tail[i]))
            g_string_append_c(text, (char)tail[i]);
    g_string_truncate(text, strlen(g_strchomp(text->str)));
    size_t start = text->len;
    while (start > 0 && (text->str[start - 1] != '\n' || --count > 0))
        start--;
    return g_string_free(g_string_erase(text, 0, (gssize)start), false);
}

static gboolean dispatch_watch(GSource *source, GSourceFunc changed, void *data)
{
    g_source_set_ready_time(source, -1);
    return changed(data);
}

GSource *console_watch(Console *console, GSourceFunc changed, void *data)
{
    static GSourceFuncs functions = {.dispatch = dispatch_watch};
    GSource *source = g_source_new(&functions, sizeof *source);
    g_source_set_callback(source, changed, data, NULL);
    g_source_attach(source, console->loop);

    LOCK_SCOPE(&console->lock);
    wake_watches(console); /* and so forget those that were stopped */
    g_ptr_array_add(console->watches, g_source_ref(source));
    return source;
}

bool console_is_watched(Console *console)
{
    LOCK_SCOPE(&console->lock);
    for (size_t i = 0; i < console->watches->len; i++)
        if (!g_source_is_destroyed(console->watches->pdata[i]))
            return true;
    return false;
}
