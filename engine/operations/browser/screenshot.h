/* One picture of a browser's page, which is left as it was. Loop thread only. It has no time limit:
 * a page whose script never yields gives no answer. */
#pragma once

#include "engine/link/link.h"
#include "engine/operations/browser/tabs.h"

typedef struct Screenshot Screenshot;

typedef struct {
    const Tab *tab;
    GBytes *png;
    uint32_t width;
    uint32_t height;
} Picture;

/* Called once, from the loop, with a picture or else an error. It may free the screenshot. */
typedef void (*ScreenshotFunc)(const Picture *picture, const GError *error, void *data);

/* `selector` is as for tabs_choose(). */
Screenshot *screenshot_begin(Link *link, const char *selector, bool full_page, ScreenshotFunc done,
                             void *data, GError **error);

/* Gives up, if it is not yet done. */
void screenshot_free(Screenshot *screenshot);
