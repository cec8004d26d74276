#include "images/dockerfile/lines.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define BLANKS " \t\f\v"

bool fail_on_line(GError **error, unsigned line)
{
    return fail_context(error, "line %u", line);
}

GStrv lines_split(const void *text, size_t size, GError **error)
{
    if (size > DOCKERFILE_MAX_BYTES) {
        fail(error, TINE_ERROR_INVALID, "it is larger than 1 MiB");
        return NULL;
    }
    if (size > 0 && memchr(text, '\0', size)) {
        fail(error, TINE_ERROR_INVALID, "it has NUL bytes, as UTF-16 does; save it as UTF-8");
        return NULL;
    }
    g_autofree char *copy = g_strndup(size > 0 ? text : "", size);
    size_t skipped = g_str_has_prefix(copy, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    return g_regex_split_simple("\r*\n|\r", copy + skipped, G_REGEX_RAW, 0);
}

static bool take_directive(const char *name, const char *value, char *escape, GError **error)
{
    if (g_str_equal(name, "escape")) {
        *escape = *value;
        return g_str_equal(value, "\\") || g_str_equal(value, "`") ||
               fail(error, TINE_ERROR_INVALID, "the escape character must be \\ or `");
    }
    return !g_str_equal(name, "syntax") || strstr(value, "docker/dockerfile") ||
           fail(error, TINE_ERROR_INVALID, "a syntax other than Docker's own is not supported");
}

/* Directives are the comments of this form at the very top. */
static bool read_directives(GStrv lines, char *escape, GError **error)
{
    g_autoptr(GRegex) form = g_regex_new("^\\s*#\\s*(escape|syntax|check)\\s*=\\s*(\\S.*?)\\s*$",
                                         G_REGEX_CASELESS | G_REGEX_RAW, 0, NULL);
    *escape = '\\';
    for (unsigned i = 0; lines[i]; i++) {
        g_autoptr(GMatchInfo) match = NULL;
        if (!g_regex_match(form, lines[i], 0, &match))
            break;
        g_auto(GStrv) parts = g_match_info_fetch_all(match);
        g_autofree char *name = g_ascii_strdown(parts[1], -1);
        if (!take_directive(name, parts[2], escape, error))
            return fail_on_line(error, i + 1);
    }
    return true;
}

static bool is_blank_or_comment(const char *line)
{
    line += strspn(line, BLANKS);
    return !*line || *line == '#';
}

/* Adds the line to `joined`, and says whether the next continues it. An escape character that is
 * itself escaped continues nothing. */
static bool join(GString *joined, char *line, char escape)
{
    size_t length = strlen(g_strchomp(line));
    bool continues = line[length - 1] == escape && (length == 1 || line[length - 2] != escape);
    g_string_append_len(joined, line, (gssize)(length - continues));
    return continues;
}

static void instruction_free(void *data)
{
    Instruction *instruction = data;
    g_free(instruction->keyword);
    g_free(instruction->arguments);
    g_free(instruction);
}

static Instruction *instruction_new(unsigned line, const char *text)
{
    size_t length = strcspn(text, BLANKS);
    Instruction *instruction = g_new(Instruction, 1);
    *instruction = (Instruction){
        .line = line,
        .keyword = g_ascii_strup(text, (gssize)length),
        .arguments = g_strchug(g_strdup(text + length)),
    };
    return instruction;
}

GPtrArray *lines_read_instructions(const void *text, size_t size, char *escape, GError **error)
{
    g_auto(GStrv) lines = lines_split(text, size, error);
    if (!lines || !read_directives(lines, escape, error))
        return NULL;
    g_autoptr(GPtrArray) instructions = g_ptr_array_new_with_free_func(instruction_free);
    for (unsigned next = 0; lines[next];) {
        if (is_blank_or_comment(lines[next])) {
            next++;
            continue;
        }
        unsigned first = next + 1;
        g_autoptr(GString) joined = g_string_new(NULL);
        for (bool continues = true; continues && lines[next]; next++)
            continues = is_blank_or_comment(lines[next]) || join(joined, lines[next], *escape);
        if (!g_utf8_validate(joined->str, -1, NULL)) {
            fail(error, TINE_ERROR_INVALID, "it is not UTF-8");
            fail_on_line(error, first);
            return NULL;
        }
        if (*g_strstrip(joined->str))
            g_ptr_array_add(instructions, instruction_new(first, joined->str));
    }
    return g_steal_pointer(&instructions);
}
