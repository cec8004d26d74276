/* What a model's name stands for depends on the host and on QEMU's version, and QEMU silently
 * leaves out what it cannot give. So a name is resolved once, when a guest boots. From then on QEMU
 * is given the model "base", which has nothing, and each feature by name. */
#include "engine/qemu/cpu.h"

#define KVM RECORD__ACCELERATOR__ACCELERATOR_KVM

/* Patterns of the features that no guest gets. */
static const char *const withheld[] = {
    /* Their state is the host's, and cannot be saved. */
    "invtsc",
    "sgx*",
    /* They belong to the performance counters, which are off. */
    "arch-lbr",
    "ds",
    "dtes64",
    "intel-pt*",
    "pdcm",
    "perfctr-*",
    "perfmon-*",
    /* An idle guest would keep a core of the host. */
    "monitor",
    "waitpkg",
    /* Linux and QEMU have dropped them, so a later host could not resume the guest. */
    "mpx",
    "pcommit",
    NULL,
};

/* With these a guest copies memory by `rep movsb`, which TCG emulates one byte at a time. */
static const char *const withheld_under_tcg[] = {"erms", "fsrm", NULL};

const char *cpu_default_model(Record__Accelerator accelerator, bool nested)
{
    if (accelerator == KVM)
        return "host";
    /* The first model of x86-64-v3. TCG emulates AMD's virtualization, and not Intel's. */
    return nested ? "EPYC" : "Haswell-noTSX";
}

static bool matches_any(const char *const *patterns, const char *feature)
{
    while (*patterns && !g_pattern_match_simple(*patterns, feature))
        patterns++;
    return *patterns != NULL;
}

static bool is_offered(const json_t *offered, const char *feature)
{
    return json_is_true(json_object_get(offered, feature));
}

static int compare_names(const void *one, const void *other)
{
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

static char *list_features(Record__Accelerator accelerator, const json_t *model,
                           const json_t *offered)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)model, name, value) {
        if (json_is_true(value) && is_offered(offered, name) && !matches_any(withheld, name) &&
            (accelerator == KVM || !matches_any(withheld_under_tcg, name)))
            g_ptr_array_add(names, (char *)name);
    }
    /* Some libraries mix this into every draw, which sets their forks apart. */
    if (accelerator != KVM && !is_offered(model, "rdrand"))
        g_ptr_array_add(names, "rdrand");
    g_ptr_array_sort(names, compare_names);
    g_ptr_array_add(names, NULL);
    return g_strjoinv(" ", (char **)names->pdata);
}

static char *get_text(const json_t *properties, const char *name)
{
    const char *text = json_string_value(json_object_get(properties, name)) ?: "";
    g_autofree char *clean = g_strdelimit(g_str_to_ascii(text, "C"), ",", ' ');
    return (char *)g_intern_string(clean);
}

static uint32_t get_number(const json_t *properties, const char *name)
{
    return (uint32_t)json_integer_value(json_object_get(properties, name));
}

Record__Cpu cpu_from_expansion(Record__Accelerator accelerator, const json_t *model,
                               const json_t *offered)
{
    g_autofree char *features = list_features(accelerator, model, offered);
    Record__Cpu cpu = RECORD__CPU__INIT;
    cpu.vendor = get_text(accelerator == KVM ? offered : model, "vendor");
    cpu.family = get_number(model, "family");
    cpu.model = get_number(model, "model");
    cpu.stepping = get_number(model, "stepping");
    cpu.brand = get_text(model, "model-id");
    cpu.level = get_number(model, "min-level");
    cpu.extended_level = get_number(model, "min-xlevel");
    cpu.features = (char *)g_intern_string(features);
    return cpu;
}

bool cpu_has_virtualization(const Record__Cpu *cpu)
{
    g_auto(GStrv) features = g_strsplit(cpu->features, " ", -1);
    return g_strv_contains((const char *const *)features,
                           g_str_equal(cpu->vendor, "GenuineIntel") ? "vmx" : "svm");
}

bool cpu_check_offered(const Record__Cpu *cpu, Record__Accelerator accelerator,
                       const json_t *offered, GError **error)
{
    /* A guest under KVM uses its vendor's own instructions, for system calls among others. */
    const char *vendor = get_text(offered, "vendor");
    if (accelerator == KVM && !g_str_equal(cpu->vendor, vendor))
        return fail(error, TINE_ERROR_UNSUPPORTED,
                    "its memory needs a CPU of the vendor %s, and this host's is %s", cpu->vendor,
                    vendor);

    g_auto(GStrv) features = g_strsplit(cpu->features, " ", -1);
    g_autoptr(GString) missing = g_string_new(NULL);
    for (char **feature = features; *feature; feature++)
        if (!is_offered(offered, *feature))
            g_string_append_printf(missing, " %s", *feature);
    return missing->len == 0 ||
           fail(error, TINE_ERROR_UNSUPPORTED, "its memory needs CPU features that %s lacks:%s",
                accelerator == KVM ? "this host" : "this QEMU", missing->str);
}

char *cpu_to_option(const Record__Cpu *cpu)
{
    GString *option = g_string_new(NULL);
    g_string_printf(option,
                    "base,vendor=%s,family=%u,model=%u,stepping=%u,model-id=%s,min-level=%u,"
                    "min-xlevel=%u",
                    cpu->vendor, cpu->family, cpu->model, cpu->stepping, cpu->brand, cpu->level,
                    cpu->extended_level);
    g_auto(GStrv) features = g_strsplit(cpu->features, " ", -1);
    for (char **feature = features; *feature; feature++)
        g_string_append_printf(option, ",%s=on", *feature);
    return g_string_free(option, false);
}
