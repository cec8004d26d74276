#include "grpc-api/server/images/event.h"

#include "grpc-api/server/resource.h"
#include "grpc-api/server/service.h"

bool image_check_start(const void *start, const char *name, GError **error)
{
    g_autoptr(GHashTable) labels = labels_from_api(start);
    return image_check_naming(&(ImageNaming){name, labels}, error);
}

void image_report(Call *call, const char *step, uint64_t done, uint64_t total)
{
    progress_send(call, &tine__v1__image_event__descriptor, step, done, total);
}

Tine__V1__ImageEvent *image_to_event(Entry *image)
{
    if (!image)
        return NULL;
    Tine__V1__ImageEvent *event = message_new(&tine__v1__image_event__descriptor);
    event->event_case = TINE__V1__IMAGE_EVENT__EVENT_IMAGE;
    event->image = image_to_api(image);
    return event;
}
