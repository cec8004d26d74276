#include "engine/core/draft.h"

Record__Entry entry_draft(char *id, char *name, GPtrArray *labels)
{
    Record__Entry entry = RECORD__ENTRY__INIT;
    entry.id = id;
    entry.name = name;
    entry.created_unix_us = g_get_real_time();
    if (labels) {
        entry.labels = (Record__Label **)labels->pdata;
        entry.n_labels = labels->len;
    }
    return entry;
}

void entry_draft_inherit_image(Record__Entry *entry, const Record__Entry *source)
{
    bool is_image = entry_kind(source) == KIND_IMAGE;
    entry->image_id = is_image ? source->id : source->image_id;
    entry->image_name = is_image ? source->name : source->image_name;
}

void vm_draft_init(VmDraft *draft, const Record__Entry *entry)
{
    *draft = (VmDraft){.entry = *entry, .vm = RECORD__VM__INIT, .run = RECORD__RUN__INIT};
    if (entry->vm)
        draft->vm = *entry->vm;
    draft->entry.kind_case = RECORD__ENTRY__KIND_VM;
    draft->entry.vm = &draft->vm;
}

void vm_draft_set_running(VmDraft *draft, const Vm *vm, const Launch *launch)
{
    draft->run.id = (char *)machine_id(vm->process->machine);
    draft->run.pid = machine_pid(vm->process->machine);
    draft->run.export_name = vm->process->export_name;
    draft->run.agent_revision = link_agent_revision(vm->link);

    draft->vm.state = RECORD__STATE__STATE_RUNNING;
    draft->vm.profile = (Record__Profile *)&launch->profile;
    draft->vm.content = NULL;
    draft->vm.disk_id = vm->disk_id;
    draft->vm.run = &draft->run;
    draft->vm.failure = draft->vm.last_console_lines = NULL;
    draft->vm.needs_identity = draft->vm.hibernated = draft->vm.idled = false;
}

void vm_draft_set_halted(VmDraft *draft, Record__State state)
{
    draft->vm.state = state;
    draft->vm.run = NULL;
    draft->vm.hibernated = draft->vm.idled = false;
    draft->vm.failure = draft->vm.last_console_lines = NULL;
}

void vm_draft_set_saved(VmDraft *draft, const Record__Entry *snapshot)
{
    Record__Content *content = snapshot->snapshot->content;
    vm_draft_set_halted(draft, content->memory ? RECORD__STATE__STATE_SUSPENDED
                                               : RECORD__STATE__STATE_STOPPED);
    draft->entry.parent = snapshot->id;
    entry_draft_inherit_image(&draft->entry, snapshot);
    draft->vm.profile = snapshot->snapshot->profile;
    draft->vm.content = content;
    draft->vm.disk_id = NULL;
    draft->vm.needs_identity = snapshot->snapshot->needs_identity ||
                               !g_str_equal(snapshot->snapshot->vm_id, draft->entry.id);
}
