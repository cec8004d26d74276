/* This does not use Jansson, which can write neither integers above INT64_MAX nor bytes that are
 * not UTF-8, and which leaves characters unescaped that a terminal would act on. */
#include "grpc-api/clients/common/output/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/proto/tine/v1/audit.pb-c.h"
#include "grpc-api/proto/tine/v1/vms.pb-c.h"

typedef struct {
    GString *text;
    bool one_line;
    int depth;
    bool empty; /* nothing is in the innermost object or array yet */
} Writer;

static void write_message(Writer *writer, const ProtobufCMessage *message);

const char *enum_word(const ProtobufCEnumDescriptor *descriptor, int number)
{
    const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(descriptor, number);
    if (!value)
        return "unknown";
    size_t prefix = strlen(descriptor->values[0].name) - strlen("UNSPECIFIED");
    g_autofree char *word = g_ascii_strdown(value->name + prefix, -1);
    return g_intern_string(word);
}

static void write_break(Writer *writer)
{
    if (!writer->one_line)
        g_string_append_printf(writer->text, "\n%*s", 2 * writer->depth, "");
}

static void write_opening(Writer *writer, char bracket)
{
    g_string_append_c(writer->text, bracket);
    writer->depth++;
    writer->empty = true;
}

static void write_closing(Writer *writer, char bracket)
{
    writer->depth--;
    if (!writer->empty)
        write_break(writer);
    g_string_append_c(writer->text, bracket);
    writer->empty = false;
}

static void write_separator(Writer *writer)
{
    if (!writer->empty)
        g_string_append(writer->text, writer->one_line ? ", " : ",");
    writer->empty = false;
    write_break(writer);
}

static void write_character(GString *text, gunichar character)
{
    if (character == '"' || character == '\\')
        g_string_append_printf(text, "\\%c", (char)character);
    else if (character == '\n')
        g_string_append(text, "\\n");
    else if (character_is_safe(character))
        g_string_append_unichar(text, character);
    else if (character <= 0xffff)
        g_string_append_printf(text, "\\u%04x", character);
    else
        g_string_append_printf(text, "\\u%04x\\u%04x", 0xd800 + ((character - 0x10000) >> 10),
                               0xdc00 + (character & 0x3ff));
}

/* A byte that is not UTF-8 becomes a lone surrogate, as in Python's file names, so none is lost. */
static void write_bytes(Writer *writer, const char *bytes, size_t size)
{
    g_string_append_c(writer->text, '"');
    for (size_t i = 0; i < size;) {
        gunichar character =
            bytes[i] ? g_utf8_get_char_validated(bytes + i, (gssize)(size - i)) : 0;
        bool valid = g_unichar_validate(character);
        write_character(writer->text, valid ? character : 0xdc00U + (unsigned char)bytes[i]);
        i += valid ? (size_t)g_unichar_to_utf8(character, NULL) : 1;
    }
    g_string_append_c(writer->text, '"');
}

static void write_string(Writer *writer, const char *string)
{
    write_bytes(writer, string, strlen(string));
}

static void write_key(Writer *writer, const char *key)
{
    write_separator(writer);
    write_string(writer, key);
    g_string_append(writer->text, ": ");
}

static void write_double(Writer *writer, double number)
{
    if (isfinite(number))
        g_string_append_printf(writer->text, "%.15g", number);
    else
        g_string_append(writer->text, "null");
}

static void write_enum(Writer *writer, const ProtobufCEnumDescriptor *descriptor, int number)
{
    if (number == 0)
        g_string_append(writer->text, "null");
    else
        write_string(writer, enum_word(descriptor, number));
}

/* Returns the size of the value, which is the step to the next one in a repeated field. */
static size_t write_value(Writer *writer, const ProtobufCFieldDescriptor *field, const void *value)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT32:
        g_string_append_printf(writer->text, "%" PRId32, *(const int32_t *)value);
        return sizeof(int32_t);
    case PROTOBUF_C_TYPE_UINT32:
        g_string_append_printf(writer->text, "%" PRIu32, *(const uint32_t *)value);
        return sizeof(uint32_t);
    case PROTOBUF_C_TYPE_INT64:
        g_string_append_printf(writer->text, "%" PRId64, *(const int64_t *)value);
        return sizeof(int64_t);
    case PROTOBUF_C_TYPE_UINT64:
        g_string_append_printf(writer->text, "%" PRIu64, *(const uint64_t *)value);
        return sizeof(uint64_t);
    case PROTOBUF_C_TYPE_DOUBLE:
        write_double(writer, *(const double *)value);
        return sizeof(double);
    case PROTOBUF_C_TYPE_BOOL:
        g_string_append(writer->text, *(const protobuf_c_boolean *)value ? "true" : "false");
        return sizeof(protobuf_c_boolean);
    case PROTOBUF_C_TYPE_ENUM:
        write_enum(writer, field->descriptor, *(const int *)value);
        return sizeof(int);
    case PROTOBUF_C_TYPE_STRING:
        write_string(writer, *(char *const *)value);
        return sizeof(char *);
    case PROTOBUF_C_TYPE_BYTES: {
        const ProtobufCBinaryData *bytes = value;
        write_bytes(writer, (const char *)bytes->data, bytes->len);
        return sizeof *bytes;
    }
    case PROTOBUF_C_TYPE_MESSAGE:
        write_message(writer, *(ProtobufCMessage *const *)value);
        return sizeof(ProtobufCMessage *);
    default:
        g_assert_not_reached(); /* tine.v1 uses no other type */
    }
}

/* protobuf-c knows a map only as a repeated message that protoc has named and shaped so. */
static bool field_is_map(const ProtobufCFieldDescriptor *field)
{
    const ProtobufCMessageDescriptor *entry = field->descriptor;
    return field->type == PROTOBUF_C_TYPE_MESSAGE && g_str_has_suffix(entry->name, "Entry") &&
           entry->n_fields == 2 && g_str_equal(entry->fields[0].name, "key");
}

static void write_map(Writer *writer, ProtobufCMessage *const *entries, size_t count)
{
    write_opening(writer, '{');
    for (size_t i = 0; i < count; i++) {
        const ProtobufCFieldDescriptor *fields = entries[i]->descriptor->fields;
        write_key(writer, G_STRUCT_MEMBER(char *, entries[i], fields[0].offset));
        write_value(writer, &fields[1], G_STRUCT_MEMBER_P(entries[i], fields[1].offset));
    }
    write_closing(writer, '}');
}

static void write_array(Writer *writer, const ProtobufCFieldDescriptor *field, const char *values,
                        size_t count)
{
    write_opening(writer, '[');
    for (size_t i = 0; i < count; i++) {
        write_separator(writer);
        values += write_value(writer, field, values);
    }
    write_closing(writer, ']');
}

static bool field_is_shown(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return G_STRUCT_MEMBER(uint32_t, message, field->quantifier_offset) == field->id;
    return !g_str_equal(field->name, "pid") || G_STRUCT_MEMBER(int32_t, message, field->offset);
}

static bool field_is_kind(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
    return (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) &&
           (message->descriptor == &tine__v1__resource__descriptor ||
            message->descriptor == &tine__v1__event__descriptor);
}

static void write_field(Writer *writer, const ProtobufCMessage *message,
                        const ProtobufCFieldDescriptor *field)
{
    void *member = G_STRUCT_MEMBER_P(message, field->offset);
    write_key(writer, field->name);
    if (field->label != PROTOBUF_C_LABEL_REPEATED) {
        write_value(writer, field, member);
        return;
    }
    size_t count = G_STRUCT_MEMBER(size_t, message, field->quantifier_offset);
    if (field_is_map(field))
        write_map(writer, *(void **)member, count);
    else
        write_array(writer, field, *(void **)member, count);
}

static void write_fields(Writer *writer, const ProtobufCMessage *message)
{
    for (size_t i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        if (!field_is_shown(message, field))
            continue;
        if (field_is_kind(message, field)) {
            write_key(writer, "kind");
            write_string(writer, field->name);
            write_fields(writer, G_STRUCT_MEMBER(ProtobufCMessage *, message, field->offset));
        } else {
            write_field(writer, message, field);
        }
    }
}

static void write_message(Writer *writer, const ProtobufCMessage *message)
{
    if (!message) {
        g_string_append(writer->text, "null");
        return;
    }
    write_opening(writer, '{');
    write_fields(writer, message);
    write_closing(writer, '}');
}

char *json_format(const ProtobufCMessage *message, bool one_line)
{
    Writer writer = {.text = g_string_new(NULL), .one_line = one_line};
    write_message(&writer, message);
    return g_string_free(writer.text, false);
}

void json_print(const ProtobufCMessage *message)
{
    g_autofree char *text = json_format(message, false);
    puts(text);
}

void json_print_array(const void *messages, size_t count)
{
    static const ProtobufCFieldDescriptor element = {.type = PROTOBUF_C_TYPE_MESSAGE};
    g_autoptr(GString) text = g_string_new(NULL);
    write_array(&(Writer){.text = text}, &element, messages, count);
    puts(text->str);
}
