/* A request that may block is straight-line code on a thread of its own, so that a slow file system
 * holds up nothing else. Only that thread calls the functions that take a Worker. They fail once
 * the host has gone. */
#pragma once

#include "guest-agent/core/stream.h"

typedef struct Worker Worker;

/* Its result ends the stream. */
typedef bool (*Work)(Worker *worker, const Agent__Request *request, Failure *failure);

/* Loop thread. Takes the stream over. */
void worker_start(Stream *stream, Work work);

/* Waits until the stream is writable. */
bool worker_send(Worker *worker, const ProtobufCMessage *message, Failure *failure);

/* Waits for a message, which lasts until the next call. It is NULL once the host has closed. */
bool worker_receive(Worker *worker, const ProtobufCMessageDescriptor *type, const void **message,
                    Failure *failure);

/* Takes over one descriptor. An event on it then ends worker_pause(). */
void worker_watch(Worker *worker, int fd);

/* Waits for an event on the stream or the watched descriptor, or until `timeout_ms` has passed if
 * that is not negative. */
bool worker_pause(Worker *worker, int timeout_ms, Failure *failure);

/* Wakes `job` once the stream has finished. */
void worker_wake_on_finish(Worker *worker, Job *job);

/* A thread with a small stack. Returns 0 or an error number. */
int thread_start(pthread_t *thread, void *(*run)(void *), void *data);
