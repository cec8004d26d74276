#include "images/dockerfile/dockerfile.h"

#define PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define LIST(...) ((char *[]){__VA_ARGS__, NULL})

static Plan *try_plan(const char *text, GStrv arguments, ImageSettings base, GError **error)
{
    g_autoptr(Dockerfile) dockerfile = dockerfile_parse(text, strlen(text), arguments, error);
    if (dockerfile)
        return dockerfile_plan(dockerfile, base, error);
    image_settings_clear(&base);
    return NULL;
}

static Plan *plan_with(const char *text, GStrv arguments, ImageSettings base)
{
    g_autoptr(GError) error = NULL;
    Plan *plan = try_plan(text, arguments, base, &error);
    g_assert_no_error(error);
    return plan;
}

/* `lines` follow a FROM. */
static Plan *plan_of(const char *lines)
{
    g_autofree char *text = g_strconcat("FROM base\n", lines, NULL);
    return plan_with(text, NULL, image_settings_new());
}

static const Step *last_step(const Plan *plan)
{
    return plan->steps->pdata[plan->steps->len - 1];
}

static void expect_list(GStrv list, const char *joined)
{
    g_autofree char *found = list ? g_strjoinv("|", list) : g_strdup("");
    g_assert_cmpstr(found, ==, joined);
}

/* All that a build depends on. */
static char *describe(const char *text)
{
    g_autoptr(Plan) plan = plan_with(text, NULL, image_settings_new());
    GString *description = g_string_new(NULL);
    for (unsigned i = 0; i < plan->steps->len; i++) {
        const Step *step = plan->steps->pdata[i];
        g_autofree char *identity = step->kind == STEP_SETTING ? NULL : step_identify(step);
        g_string_append(description, identity ?: "setting\n");
    }
    return g_string_free(description, false);
}

static void test_spellings_of_a_file_read_the_same(void)
{
    static const char *const spellings[] = {
        "FROM base\r\nENV A=1 B=2\r\nRUN make all\r\nCOPY a /b\r\n",
        "FROM base\rENV A=1 B=2\rRUN make all\rCOPY a /b",
        ("\xef\xbb\xbf"
         "FROM base\nENV A=1 B=2\nRUN make all\nCOPY a /b"),
        "from base as only\nEnv A=1 B=2\nrun make all\ncopy a /b\n",
        "# caf\xe9\n\n  FROM\tbase \n\t# x \\\nENV  A=1   B=2\n\nRUN   make all\t\nCOPY a  /b\n#",
        "FROM base\nENV A=1 \\\n  B=2\nRUN make \\ \r\n# x\r\n\r\nall\nCO\\\nPY a /b \\",
        ("\xef\xbb\xbf# syntax=docker/dockerfile:1\r\n#  Escape = `\r\n"
         "FROM base\nENV A=1 `\n B=2\nRUN make `\nall\nCOPY a /b"),
        ("#\n# escape=`\nFROM --platform=$BUILDPLATFORM base\nENV A=\"1\" \\\n 'B'=2\n"
         "RUN [ \"/bin/sh\", \"-c\", \"make\\u0020all\" ] # x\nCOPY [\"a\", \"/b\"]"),
    };
    g_autofree char *clean = describe("FROM base\nENV A=1 B=2\nRUN make all\nCOPY a /b\n");
    for (size_t i = 0; i < G_N_ELEMENTS(spellings); i++) {
        g_autofree char *found = describe(spellings[i]);
        g_assert_cmpstr(found, ==, clean);
    }
}

static void test_refusals_name_the_line_and_the_cause(void)
{
    static const char *const cases[][2] = {
        {"", "the Dockerfile has no FROM"},
        {"ARG A\n# FROM base", "the Dockerfile has no FROM"},
        {"\nRUN true\nFROM base", "line 2: only ARG can come before FROM"},
        {"FROM a\nRUN x \\\n y\n\nadd a b", "line 5: ADD is not supported; use COPY"},
        {"FROM a\r\n\r\nVOLUME /v", "line 3: VOLUME is not supported"},
        {"FROM a\nFROM b", "line 2: a second FROM is not supported"},
        {"FROM a\nRUNN x", "line 2: 'RUNN' is not an instruction"},
        {"FROM a\nCOPY --chown=1 --from=b x y", "line 2: COPY --from is not supported"},
        {"FROM a\nRUN --mount=type=cache x", "line 2: RUN --mount is not supported"},
        {"FROM a\nRUN cat <<-'EOF'\nx\nEOF", "line 2: here-documents are not supported"},
        {"FROM --platform=linux/arm64 a", "line 1: the only platform"},
        {"FROM a b", "line 1: FROM takes one image"},
        {"FROM $UNSET", "line 1: FROM's image is empty"},
        {"# escape=x\nFROM a", "line 1: the escape character must be"},
        {"# syntax=example.com/other\nFROM a", "line 1: a syntax other than"},
        {"FROM a\nRUN", "line 2: RUN needs arguments"},
        {"FROM a\nRUN []", "line 2: RUN needs a command"},
        {"FROM a\nRUN caf\xe9", "line 2: it is not UTF-8"},
        {"FROM a\nCOPY x", "line 2: COPY needs a source and a destination"},
        {"FROM a\nCOPY $UNSET /x", "line 2: one of COPY's paths is empty"},
        {"FROM a\nCOPY --chmod=u+x a b", "line 2: --chmod takes an octal mode"},
        {"FROM a\nCOPY --chmod=10000 a b", "line 2: --chmod takes an octal mode"},
        {"FROM a\nENV A", "line 2: 'A' is not KEY=VALUE"},
        {"FROM a\nENV A=1 B", "line 2: 'B' is not KEY=VALUE"},
        {"FROM a\nENV A = 1", "line 2: write KEY=VALUE with no space"},
        {"FROM a\nENV =1", "line 2: '' cannot be the name"},
        {"FROM a\nARG =1", "line 2: '' cannot be the name"},
        {"FROM a\nENV A=\"1", "line 2: a \" is missing"},
        {"FROM a\nENV A=${B", "line 2: a } is missing"},
        {"FROM a\nENV A=${}", "line 2: only ${NAME}"},
        {"FROM a\nENV A=${B%.c}", "line 2: only ${NAME}"},
        {"FROM a\nENV A=${B:?\"give B\"}", "line 2: B: give B"},
        {"FROM a\nEXPOSE 65536", "line 2: '65536' is not a port"},
        {"FROM a\nEXPOSE 80:80", "line 2: '80:80' is not a port"},
        {"FROM a\nEXPOSE /tcp", "line 2: '/tcp' is not a port"},
        {"FROM a\nUSER ann # x", "line 2: USER takes one name"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_assert_null(try_plan(cases[i][0], NULL, image_settings_new(), &error));
        g_assert_error(error, TINE_ERROR, TINE_ERROR_INVALID);
        g_autofree char *start = g_strndup(error->message, strlen(cases[i][1]));
        g_assert_cmpstr(start, ==, cases[i][1]);
    }
    g_autoptr(GError) error = NULL;
    g_assert_null(dockerfile_parse("\xff\xfe"
                                   "F\0R\0",
                                   6, NULL, &error));
    g_assert_nonnull(strstr(error->message, "UTF-16"));
}

static void expect_bound(const char *start, const char *repeated, unsigned count, const char *cause)
{
    g_autoptr(GString) text = g_string_new(start);
    while (count-- > 0)
        g_string_append(text, repeated);
    g_autoptr(GError) error = NULL;
    g_assert_null(try_plan(text->str, NULL, image_settings_new(), &error));
    g_assert_nonnull(strstr(error->message, cause));
}

static void test_a_small_file_cannot_ask_for_much_memory(void)
{
    expect_bound("FROM a\nENV A=x\n", "ENV A=$A$A\n", 60, "more than 192 KiB");
    expect_bound("FROM a\nENV A=", "$PATH", 100000, "longer than 128 KiB");
    expect_bound("FROM a\nENV A=", "${A:-", 100000, "nested too deeply");
    expect_bound("FROM a\n", "RUN x\n", 1000, "line 1001");
    expect_bound("FROM a\n", "#\n", 1 << 19, "larger than 1 MiB");
}

static void test_words_expand_as_in_docker(void)
{
    static const char *const cases[][2] = {
        {"$SET/${SET}_$SET_", "a b/a b_"},
        {"'$SET \\'", "$SET \\"},
        {"\"$SET '\\\" \\$SET \\n\"", "a b '\" $SET \\n"},
        {"\\$SET\\ \\n", "$SET n"},
        {"${EMPTY:-1}${EMPTY-2}${UNSET-3}${SET:-4}", "13a b"},
        {"${EMPTY:+1}${EMPTY+2}${UNSET+3}${SET:+4}", "24"},
        {"${UNSET:-${EMPTY:-\"x y\"}}${SET:?}${EMPTY?}", "x ya b"},
        {"$-$$$1é$", "é$"},
        {"x=y#z", "x=y#z"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *lines = g_strconcat("ENV SET=\"a b\" EMPTY=\nENV X=", cases[i][0], NULL);
        g_autoptr(Plan) plan = plan_of(lines);
        g_assert_cmpstr(g_environ_getenv(plan->settings.environment, "X"), ==, cases[i][1]);
    }
}

static void test_a_line_sees_variables_as_they_were_before_it(void)
{
    g_autoptr(Plan) plan = plan_of("ENV A old  \"value\"\nENV A=new B=$A\nENV PATH=/x:${PATH:+y}");
    expect_list(plan->settings.environment, "PATH=/x:y|A=new|B=old  value");
}

static void test_arguments_have_their_scope(void)
{
    const char *text = "ARG IMAGE=base KEPT=outer HIDDEN=outer\n"
                       "FROM $IMAGE\n"
                       "ENV EARLY=[$KEPT$GIVEN] BOTH=env\n"
                       "ARG KEPT GIVEN=default BOTH NONE TARGETARCH\n"
                       "RUN echo $KEPT";
    GStrv arguments = LIST("IMAGE=other", "GIVEN=given", "BOTH=arg", "STRAY=1", "http_proxy=p");
    g_autoptr(Dockerfile) dockerfile = dockerfile_parse(text, strlen(text), arguments, NULL);
    unsigned line;
    g_assert_cmpstr(dockerfile_base(dockerfile, &line), ==, "other");
    g_assert_cmpuint(line, ==, 2);

    g_autoptr(Plan) plan = plan_with(text, arguments, image_settings_new());
    expect_list(last_step(plan)->environment,
                "KEPT=outer|GIVEN=given|BOTH=env|TARGETARCH=amd64|" PATH "|EARLY=[]");
    expect_list(last_step(plan)->proxies, "http_proxy=p");
    expect_list(last_step(plan)->words, "/bin/sh|-c|echo $KEPT");
    expect_list(plan->settings.environment, PATH "|EARLY=[]|BOTH=env");
}

static void test_only_strict_json_bypasses_the_shell(void)
{
    static const char *const cases[][2] = {
        {"CMD [\"a b\",\"$X\\t\\\"\", \"\"]", "a b|$X\t\"|"},
        {"CMD [\"\\ud83d\\ude00\"]\t# x", "\U0001f600"},
        {"CMD [\"a\"]#x", "/bin/sh|-c|[\"a\"]#x"},
        {"CMD [\"a\", 1]", "/bin/sh|-c|[\"a\", 1]"},
        {"CMD [\"\\ud800A\"]", "/bin/sh|-c|[\"\\ud800A\"]"},
        {"CMD [\"\\u0000\"]", "/bin/sh|-c|[\"\\u0000\"]"},
        {"CMD ['a']", "/bin/sh|-c|['a']"},
        {"CMD [\"a\",]", "/bin/sh|-c|[\"a\",]"},
        {"CMD [ \"$X\" ] && y", "/bin/sh|-c|[ \"$X\" ] && y"},
        {"CMD echo \\\\\nUSER x", "/bin/sh|-c|echo \\\\"},
        {"RUN echo $((1 << 2)) '<<EOF'\nCMD []", ""},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Plan) plan = plan_of(cases[i][0]);
        expect_list(plan->settings.command, cases[i][1]);
    }
}

static Plan *plan_on_server(const char *text)
{
    ImageSettings base = image_settings_new();
    base.environment = g_strdupv(LIST("PATH=/own", "PORT=80"));
    base.command = g_strdupv(LIST("serve"));
    base.exposed_ports = g_strdupv(LIST("80/tcp"));
    g_hash_table_insert(base.labels, g_strdup("kept"), g_strdup("yes"));
    return plan_with(text, NULL, base);
}

static void test_settings_build_on_those_of_the_base(void)
{
    g_autoptr(Plan) plan =
        plan_on_server("FROM a\nEXPOSE $PORT 53/UDP 90-99\nLABEL \"a b\"=\"c d\" p=$PORT");
    expect_list(plan->settings.environment, "PATH=/own|PORT=80");
    expect_list(plan->settings.command, "serve");
    expect_list(plan->settings.exposed_ports, "80/tcp|53/udp|90-99/tcp");
    g_assert_cmpuint(g_hash_table_size(plan->settings.labels), ==, 3);
    g_assert_cmpstr(g_hash_table_lookup(plan->settings.labels, "a b"), ==, "c d");

    g_autoptr(Plan) reset = plan_on_server("FROM a\nENTRYPOINT [\"new\"]");
    expect_list(reset->settings.command, "");
    g_autoptr(Plan) kept = plan_on_server("FROM a\nCMD [\"own\"]\nENTRYPOINT [\"new\"]");
    expect_list(kept->settings.command, "own");
}

static void test_destinations_count_from_the_working_folder(void)
{
    static const char *const cases[][2] = {
        {"COPY a b", "/w/x/b"},    {"COPY a b/", "/w/x/b/"},   {"COPY a .", "/w/x/"},
        {"COPY a ../../..", "//"}, {"COPY a //b..", "/b.."},   {"COPY a \"b c\"", "/w/x/b c"},
        {"WORKDIR ../y", "/w/y/"}, {"WORKDIR /y z/", "/y z/"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *lines = g_strconcat("WORKDIR w\nWORKDIR x\n", cases[i][0], NULL);
        g_autoptr(Plan) plan = plan_of(lines);
        const Step *step = last_step(plan);
        g_autofree char *found = g_strconcat(step->path, step->into_folder ? "/" : "", NULL);
        g_assert_cmpstr(found, ==, cases[i][1]);
    }
}

static void test_steps_that_differ_have_other_identities(void)
{
    static const char *const different[] = {
        "RUN a",
        "RUN [\"a\"]",
        "RUN [\"a\", \"b\"]",
        "RUN [\"ab\"]",
        "ENV A=1\nRUN a",
        "ARG A=2\nRUN a",
        "USER u\nRUN a",
        "WORKDIR /w\nRUN a",
        "WORKDIR /w",
        "USER u\nWORKDIR /w",
        "COPY a /w",
        "COPY a /w/",
        "COPY --chown=u a /w",
        "COPY --chmod=0 a /w",
    };
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(different); i++) {
        g_autoptr(Plan) plan = plan_of(different[i]);
        g_assert_true(g_hash_table_add(seen, step_identify(last_step(plan))));
    }
    g_autoptr(Plan) same = plan_of("LABEL a=b\nEXPOSE 1\nCMD c\nRUN a");
    g_assert_false(g_hash_table_add(seen, step_identify(last_step(same))));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/plan/spellings", test_spellings_of_a_file_read_the_same);
    g_test_add_func("/plan/refusals", test_refusals_name_the_line_and_the_cause);
    g_test_add_func("/plan/bounds", test_a_small_file_cannot_ask_for_much_memory);
    g_test_add_func("/plan/expansion", test_words_expand_as_in_docker);
    g_test_add_func("/plan/order", test_a_line_sees_variables_as_they_were_before_it);
    g_test_add_func("/plan/arguments", test_arguments_have_their_scope);
    g_test_add_func("/plan/json", test_only_strict_json_bypasses_the_shell);
    g_test_add_func("/plan/base", test_settings_build_on_those_of_the_base);
    g_test_add_func("/plan/destinations", test_destinations_count_from_the_working_folder);
    g_test_add_func("/plan/identities", test_steps_that_differ_have_other_identities);
    return g_test_run();
}
