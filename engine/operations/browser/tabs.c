#include "engine/operations/browser/tabs.h"

#include "cow-store/base/text.h"

enum {
    TABS_MAX = 1000,
    QUOTED_BYTES_MAX = 200,
};

static void tab_free(void *data)
{
    Tab *tab = data;
    g_free(tab->id);
    g_free(tab->url);
    g_free(tab->title);
    g_free(tab);
}

/* Chromium escapes titles for HTML. */
static char *title_read(json_t *target)
{
    static const char *const entities[][2] = {
        {"&lt;", "<"}, {"&gt;", ">"}, {"&quot;", "\""}, {"&#39;", "'"}, {"&amp;", "&"}};
    g_autofree char *escaped = guest_json_label(target, "title");
    GString *title = g_string_new(escaped);
    for (size_t i = 0; i < G_N_ELEMENTS(entities); i++)
        g_string_replace(title, entities[i][0], entities[i][1], 0);
    return g_string_free(title, false);
}

/* Workers and frames are targets too, and the inspector's own window counts as a page. */
static bool target_is_tab(json_t *target)
{
    return g_str_equal(guest_json_string(target, "type"), "page") &&
           *guest_json_string(target, "id") &&
           !g_str_has_prefix(guest_json_string(target, "url"), "devtools:");
}

GPtrArray *tabs_read(json_t *targets, GError **error)
{
    if (!json_is_array(targets)) {
        fail(error, TINE_ERROR_WRONG_STATE, "what answers on its port 9222 is no browser");
        return NULL;
    }
    GPtrArray *tabs = g_ptr_array_new_with_free_func(tab_free);
    for (size_t i = 0; i < json_array_size(targets) && tabs->len < TABS_MAX; i++) {
        json_t *target = json_array_get(targets, i);
        if (!target_is_tab(target))
            continue;
        Tab *tab = g_new(Tab, 1);
        tab->id = guest_json_label(target, "id");
        tab->url = guest_json_label(target, "url");
        tab->title = title_read(target);
        g_ptr_array_add(tabs, tab);
    }
    return tabs;
}

const Tab *tabs_find(GPtrArray *tabs, const char *id)
{
    for (unsigned i = 0; i < tabs->len; i++)
        if (g_strcmp0(((const Tab *)tabs->pdata[i])->id, id) == 0)
            return tabs->pdata[i];
    return NULL;
}

static bool tab_matches(const Tab *tab, const char *selector)
{
    static const char *const blanks[] = {"", "about:blank", "chrome://newtab/", NULL};
    if (*selector)
        return strstr(tab->url, selector) || strstr(tab->title, selector);
    /* A script can fill a page and leave its address blank. Its title then shows that it is in use.
     */
    return !g_strv_contains(blanks, tab->url) ||
           (g_str_equal(tab->url, "about:blank") && !g_strv_contains(blanks, tab->title));
}

const Tab *tabs_choose(GPtrArray *tabs, const char *selector, GError **error)
{
    const Tab *chosen = tabs_find(tabs, selector);
    for (unsigned i = 0; !chosen && i < tabs->len; i++)
        if (tab_matches(tabs->pdata[i], selector))
            chosen = tabs->pdata[i];
    if (!chosen && !*selector && tabs->len > 0)
        chosen = tabs->pdata[0];

    if (!chosen && *selector) {
        g_autofree char *printable = text_escape(selector, MIN(strlen(selector), QUOTED_BYTES_MAX));
        fail(error, TINE_ERROR_NOT_FOUND, "no page has '%s' in its address or title", printable);
    } else if (!chosen) {
        fail(error, TINE_ERROR_WRONG_STATE, "its browser has no page open");
    }
    return chosen;
}
