/* grpc.reflection.v1.ServerReflection, through which tools such as grpcurl learn the API. */
#include <gio/gio.h>

#include "grpc-api/proto/standard/reflection.pb-c.h"
#include "grpc-api/server/services/services.h"

typedef Grpc__Reflection__V1__Answer Answer;
typedef Grpc__Reflection__V1__File File;
typedef Grpc__Reflection__V1__Name Name;
typedef Grpc__Reflection__V1__Question Question;

/* The .proto files that are compiled in, packed and unpacked. Loaded on first use, and
 * kept for as long as the process. */
typedef struct {
    Grpc__Reflection__V1__Files *packed;
    File **files;
    size_t count;
    GPtrArray *services; /* their full names */
} Descriptors;

static const Descriptors *descriptors_get(void)
{
    static Descriptors descriptors;
    if (descriptors.packed)
        return &descriptors;
    g_autoptr(GBytes) set = g_resources_lookup_data("/tine/descriptors.pb", 0, NULL);
    descriptors.packed = grpc__reflection__v1__files__unpack(NULL, g_bytes_get_size(set),
                                                             g_bytes_get_data(set, NULL));
    descriptors.count = descriptors.packed->n_files;
    descriptors.files = g_new(File *, descriptors.count);
    descriptors.services = g_ptr_array_new();
    for (size_t i = 0; i < descriptors.count; i++) {
        ProtobufCBinaryData packed = descriptors.packed->files[i];
        File *file = descriptors.files[i] =
            grpc__reflection__v1__file__unpack(NULL, packed.len, packed.data);
        for (size_t j = 0; j < file->n_services; j++)
            g_ptr_array_add(descriptors.services,
                            g_strconcat(file->package, ".", file->services[j]->name, NULL));
    }
    return &descriptors;
}

bool reflection_has_service(const char *name)
{
    return g_ptr_array_find_with_equal_func(descriptors_get()->services, name, g_str_equal, NULL);
}

/* The rest of `symbol` after `scope` and a dot, or NULL if it is not `scope` or within it. */
static const char *within(const char *symbol, const char *scope)
{
    size_t length = strlen(scope);
    if (strncmp(symbol, scope, length) != 0 || (symbol[length] && symbol[length] != '.'))
        return NULL;
    return symbol + length + (symbol[length] == '.');
}

static bool any_holds(Name *const *names, size_t count, const char *symbol)
{
    for (size_t i = 0; i < count; i++)
        if (within(symbol, names[i]->name))
            return true;
    return false;
}

static bool file_declares(const File *file, const char *symbol)
{
    symbol = within(symbol, file->package);
    return symbol && (any_holds(file->messages, file->n_messages, symbol) ||
                      any_holds(file->enums, file->n_enums, symbol) ||
                      any_holds(file->services, file->n_services, symbol));
}

static bool file_is_named(const File *file, const char *name)
{
    return g_str_equal(file->name, name);
}

/* Adds the file that passes `test`, and all that it imports. */
static void files_collect(GArray *found, bool (*test)(const File *file, const char *text),
                          const char *text)
{
    const Descriptors *descriptors = descriptors_get();
    for (size_t i = 0; i < descriptors->count; i++) {
        const File *file = descriptors->files[i];
        if (!test(file, text))
            continue;
        for (size_t j = 0; j < found->len; j++)
            if (g_array_index(found, ProtobufCBinaryData, j).data ==
                descriptors->packed->files[i].data)
                return;
        g_array_append_val(found, descriptors->packed->files[i]);
        for (size_t j = 0; j < file->n_imports; j++)
            files_collect(found, file_is_named, file->imports[j]);
    }
}

static void send_services(Call *call, Answer answer)
{
    const GPtrArray *services = descriptors_get()->services;
    g_autofree Name *names = g_new(Name, services->len);
    g_autofree Name **pointers = g_new(Name *, services->len);
    for (size_t i = 0; i < services->len; i++) {
        grpc__reflection__v1__name__init(pointers[i] = &names[i]);
        names[i].name = services->pdata[i];
    }
    Grpc__Reflection__V1__Names list = GRPC__REFLECTION__V1__NAMES__INIT;
    list.names = pointers;
    list.n_names = services->len;
    answer.content_case = GRPC__REFLECTION__V1__ANSWER__CONTENT_SERVICES;
    answer.services = &list;
    call_send(call, &answer.base);
}

static void send_files(Call *call, Answer answer)
{
    const Question *question = answer.question;
    g_autoptr(GArray) found = g_array_new(false, false, sizeof(ProtobufCBinaryData));
    if (question->subject_case == GRPC__REFLECTION__V1__QUESTION__SUBJECT_FILE_NAME)
        files_collect(found, file_is_named, question->file_name);
    if (question->subject_case == GRPC__REFLECTION__V1__QUESTION__SUBJECT_SYMBOL)
        files_collect(found, file_declares, question->symbol);

    Grpc__Reflection__V1__Files files = GRPC__REFLECTION__V1__FILES__INIT;
    files.files = (ProtobufCBinaryData *)(void *)found->data;
    files.n_files = found->len;
    Grpc__Reflection__V1__Refusal refusal = GRPC__REFLECTION__V1__REFUSAL__INIT;
    refusal.status = STATUS_NOT_FOUND;
    refusal.text = "there is no such file, symbol or extension";
    if (found->len > 0) {
        answer.content_case = GRPC__REFLECTION__V1__ANSWER__CONTENT_FILES;
        answer.files = &files;
    } else {
        answer.content_case = GRPC__REFLECTION__V1__ANSWER__CONTENT_REFUSAL;
        answer.refusal = &refusal;
    }
    call_send(call, &answer.base);
}

static void on_question(Call *call, const ProtobufCMessage *message, void *data)
{
    Answer answer = GRPC__REFLECTION__V1__ANSWER__INIT;
    answer.question = (Question *)message;
    answer.host = answer.question->host;
    if (answer.question->subject_case == GRPC__REFLECTION__V1__QUESTION__SUBJECT_SERVICES)
        send_services(call, answer);
    else
        send_files(call, answer);
    call_set_paused(call, call_is_congested(call));
}

static void on_last_question(Call *call, void *data)
{
    call_finish(call, NULL);
}

static void on_drained(Call *call, void *data)
{
    call_set_paused(call, false);
}

static void reflection_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    static const CallHandlers handlers = {
        .received = on_question,
        .input_closed = on_last_question,
        .drained = on_drained,
    };
    call_set_handlers(call, &handlers, NULL);
    on_question(call, request, NULL);
}

static const Method methods[] = {
    {"ServerReflectionInfo", reflection_begin, .requests = REQUESTS_STREAM},
    {0},
};

const Service reflection_service = {&grpc__reflection__v1__server_reflection__descriptor, methods};
