/* The requests about files. */
#pragma once

#include "guest-agent/core/server.h"

extern const Handler file_handlers[];

bool stat_work(Worker *worker, const Agent__Request *request, Failure *failure);
bool list_files_work(Worker *worker, const Agent__Request *request, Failure *failure);
bool download_work(Worker *worker, const Agent__Request *request, Failure *failure);
bool watch_work(Worker *worker, const Agent__Request *request, Failure *failure);

bool make_directory_work(Worker *worker, const Agent__Request *request, Failure *failure);
bool move_work(Worker *worker, const Agent__Request *request, Failure *failure);
bool remove_work(Worker *worker, const Agent__Request *request, Failure *failure);
bool upload_work(Worker *worker, const Agent__Request *request, Failure *failure);
bool install_work(Worker *worker, const Agent__Request *request, Failure *failure);
