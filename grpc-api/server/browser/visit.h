/* What the calls of tine.v1.Browser share: they find a VM's link, and then give its browser a
 * limited time to answer. Loop thread only. */
#pragma once

#include "engine/operations/browser/tabs.h"
#include "grpc-api/proto/tine/v1/browser.pb-c.h"
#include "grpc-api/server/daemon.h"

typedef struct Visit Visit;

typedef struct {
    const char *purpose; /* reads between "cannot" and a VM's name */
    /* Their data is the Visit. `ended` must be visit_end(). */
    CallHandlers handlers;
    /* Sets the visit's `work`, once it has a call and a link. */
    bool (*start)(Visit *visit, GError **error);
    GDestroyNotify free_work;
} VisitType;

struct Visit {
    const VisitType *type;
    Daemon *daemon;
    void *request; /* the first */
    char *vm;
    bool wake;
    uint64_t timeout_ms;
    Call *call;
    Link *link;
    GSource *timer;
    void *work;
};

/* `timeout_ms` is 0 for the default. */
void visit_begin(Daemon *daemon, Call *call, const VisitType *type, const ProtobufCMessage *request,
                 const char *vm, bool wake, uint64_t timeout_ms);

/* Lifts the time limit. */
void visit_note_answer(Visit *visit);

/* These serve as handlers, and `data` is the Visit. The first ends the call, with the purpose and
 * the VM before the error's text. */
void visit_fail(const GError *error, void *data);
void visit_end(Call *call, const GError *error, void *data);

/* The result points into `tab`. */
Tine__V1__BrowserPage tab_to_api(const Tab *tab);
