/* The services of tine.v1, as tables of methods, and the common ways to serve one. */
#pragma once

#include "grpc-api/server/errand.h"

typedef struct Method Method;

/* Starts serving a call, given its first request. On the loop thread. */
typedef void (*BeginFunc)(Daemon *daemon, Call *call, const Method *method, const void *request);

/* Returns the response, from message_new(). */
typedef void *(*AnswerFunc)(Engine *engine, const void *request, Task *task, GError **error);

/* Sends any number of responses, with errand_send(). */
typedef bool (*ServeFunc)(Engine *engine, const void *request, Errand *errand, Task *task,
                          GError **error);

struct Method {
    const char *name;
    BeginFunc begin;
    Requests requests;
    /* For those that answer. */
    AnswerFunc answer;
    ServeFunc serve;
    ErrandProgressFunc progress;
    /* For relay_begin(). */
    const struct Translation *translation;
};

/* Runs the method's `answer` on the loop thread, so it must not block. */
void answer_at_once(Daemon *daemon, Call *call, const Method *method, const void *request);

/* Runs it as an errand. */
void answer_in_turn(Daemon *daemon, Call *call, const Method *method, const void *request);

/* Runs the method's `serve` as an errand. */
void answer_in_stream(Daemon *daemon, Call *call, const Method *method, const void *request);

/* Ends the call with `response`, which this frees, or without one with `error`. */
void answer_send(Call *call, void *response, const GError *error);

/* Sends an event of `type`, whose oneof has a field `progress`. */
void progress_send(Call *call, const ProtobufCMessageDescriptor *type, const char *step,
                   uint64_t done, uint64_t total);

/* Each ends with a method that has no name. */
extern const Method audit_methods[];
extern const Method branches_methods[];
extern const Method browser_methods[];
extern const Method bundles_methods[];
extern const Method engine_methods[];
extern const Method files_methods[];
extern const Method images_methods[];
extern const Method ports_methods[];
extern const Method processes_methods[];
extern const Method recordings_methods[];
extern const Method secrets_methods[];
extern const Method tokens_methods[];
extern const Method upkeep_methods[];
extern const Method vms_methods[];

void services_route(Daemon *daemon);
