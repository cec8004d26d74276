#include "guest-agent/files/requests.h"

const Handler file_handlers[] = {
    {AGENT__REQUEST__KIND_STAT, .work = stat_work},
    {AGENT__REQUEST__KIND_LIST_FILES, .work = list_files_work},
    {AGENT__REQUEST__KIND_MAKE_DIRECTORY, .work = make_directory_work},
    {AGENT__REQUEST__KIND_MOVE, .work = move_work},
    {AGENT__REQUEST__KIND_REMOVE, .work = remove_work},
    {AGENT__REQUEST__KIND_DOWNLOAD, .work = download_work},
    {AGENT__REQUEST__KIND_DOWNLOAD_WITH_EXTRAS, .work = download_work},
    {AGENT__REQUEST__KIND_UPLOAD, .work = upload_work},
    {AGENT__REQUEST__KIND_WATCH, .work = watch_work},
    {AGENT__REQUEST__KIND_INSTALL, .work = install_work},
    {0},
};
