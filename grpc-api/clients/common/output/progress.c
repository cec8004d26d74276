#include "grpc-api/clients/common/output/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/common/signals.h"

#define ERASE_LINE "\r\033[K"

enum {
    BAR_WIDTH = 24,
    REDRAW_MS = 100
};

struct Progress {
    ProgressKind kind;
    guint redraw; /* 0 unless stderr is a terminal */
    char *step;   /* escaped */
    int64_t step_started_us;
    uint64_t done;
    uint64_t total;
};

static void append_bar(GString *line, uint64_t done, uint64_t total)
{
    double fraction = (double)MIN(done, total) / (double)total;
    g_string_append(line, "  [");
    for (int i = 0; i < BAR_WIDTH; i++)
        g_string_append_c(line, i < (int)(fraction * BAR_WIDTH) ? '#' : '.');
    g_string_append_printf(line, "] %3d%%", (int)(fraction * 100));
}

/* A line that wraps cannot be erased. */
static void fit_to_terminal(GString *line)
{
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    while (text_width(line->str) >= (size.ws_col ? size.ws_col : 80U))
        g_string_truncate(line, (size_t)(g_utf8_prev_char(line->str + line->len) - line->str));
}

static gboolean progress_draw(void *data)
{
    Progress *progress = data;
    if (!progress->step)
        return G_SOURCE_CONTINUE;
    g_autoptr(GString) line = g_string_new(progress->step);
    if (progress->total > 0)
        append_bar(line, progress->done, progress->total);
    if (progress->kind == PROGRESS_BYTES) {
        g_autofree char *size = size_format(progress->done);
        g_string_append_printf(line, "  %s", size);
    }
    g_string_append_printf(line, "  %" PRId64 "s",
                           (g_get_monotonic_time() - progress->step_started_us) / G_USEC_PER_SEC);
    fit_to_terminal(line);
    signal_message_set(ERASE_LINE);
    fprintf(stderr, ERASE_LINE "%s", line->str);
    return G_SOURCE_CONTINUE;
}

Progress *progress_new(ProgressKind kind)
{
    Progress *progress = g_new0(Progress, 1);
    progress->kind = kind;
    if (stream_is_terminal(stderr))
        progress->redraw = g_timeout_add(REDRAW_MS, progress_draw, progress);
    return progress;
}

void progress_free(Progress *progress)
{
    if (progress->redraw && progress->step) {
        fputs(ERASE_LINE, stderr);
        signal_message_set(NULL);
    }
    g_clear_handle_id(&progress->redraw, g_source_remove);
    g_free(progress->step);
    g_free(progress);
}

void progress_update(Progress *progress, const char *step, uint64_t done, uint64_t total)
{
    progress->done = done;
    progress->total = total;
    g_autofree char *escaped = text_escape(step, strlen(step));
    if (g_strcmp0(escaped, progress->step) == 0)
        return;

    g_free(progress->step);
    progress->step = g_steal_pointer(&escaped);
    progress->step_started_us = g_get_monotonic_time();
    if (progress->redraw)
        progress_draw(progress);
    else if (progress->kind == PROGRESS_STEPS)
        fprintf(stderr, "%s\n", progress->step);
}
