#include "grpc-api/clients/sandbox/scripts.h"

#include <fnmatch.h>
#include <glib.h>
#include <stdbool.h>
#include <string.h>

#define PATTERNS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* A pattern may begin in any folder. It takes in all that is below it, and ignores case. */
static const struct {
    Sandbox__Script script;
    const char *const *patterns;
} kinds[] = {
    {SANDBOX__SCRIPT__SCRIPT_CI,
     PATTERNS(".buildkite", ".ci", ".circleci", ".cirrus.yml", ".drone.yml", ".forgejo", ".gitea",
              ".github/actions", ".github/workflows", ".gitlab", "*.gitlab-ci.yml", ".travis.yml",
              ".woodpecker*", "action.y*ml", "*appveyor.yml", "azure-pipelines*.y*ml",
              "bitbucket-pipelines.yml", "buildspec*.yml", "cloudbuild.y*ml", "Jenkinsfile*")},
    {SANDBOX__SCRIPT__SCRIPT_HOOK,
     PATTERNS(".claude", ".cursor", ".devcontainer*", ".dir-locals.el", ".envrc", ".exrc",
              ".gdbinit", ".git/config", ".git/hooks", ".gitattributes", ".githooks", ".gitignore",
              ".gitmodules", ".husky", ".idea", ".mcp.json", ".nvim.lua", ".pre-commit-config.yaml",
              ".vscode", "*lefthook.y*ml", "*mise.toml")},
    {SANDBOX__SCRIPT__SCRIPT_BUILD,
     PATTERNS("*.bazel", "*.bzl", "*.cmake", "*.csproj", "*.Dockerfile", "*.gemspec", "*.gradle",
              "*.gradle.kts", "*.m4", "*.mk", "*.ninja", "*.nix", "*.pth", "*compose.y*ml",
              ".bazelrc", ".cargo/config*", ".mvn", ".npmrc", ".yarnrc*", "binding.gyp", "build.rs",
              "build.sbt", "build.zig", "Cargo.toml", "CMakeLists.txt", "composer.json",
              "configure", "configure.ac", "conftest.py", "Containerfile", "debian/rules",
              "Dockerfile", "Dockerfile.*", "Gemfile", "GNUmakefile", "go.mod", "gradle/wrapper",
              "gradlew", "justfile", "Makefile", "Makefile.*", "meson.build", "mix.exs", "mvnw",
              "noxfile.py", "package.json", "PKGBUILD", "pom.xml", "pyproject.toml", "Rakefile",
              "requirements*.txt", "SConscript", "SConstruct", "setup.cfg", "setup.py",
              "Taskfile.y*ml", "tox.ini", "Vagrantfile")},
    {SANDBOX__SCRIPT__SCRIPT_SHELL, PATTERNS("*.bash", "*.bat", "*.ps1", "*.sh", "*.zsh")},
};

static bool matches_anywhere(const char *pattern, const char *path)
{
    while (fnmatch(pattern, path, FNM_PATHNAME | FNM_LEADING_DIR | FNM_CASEFOLD) != 0) {
        const char *slash = strchr(path, '/');
        if (!slash)
            return false;
        path = slash + 1;
    }
    return true;
}

Sandbox__Script script_of(const char *path)
{
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        for (const char *const *pattern = kinds[i].patterns; *pattern; pattern++)
            if (matches_anywhere(*pattern, path))
                return kinds[i].script;
    return SANDBOX__SCRIPT__SCRIPT_UNSPECIFIED;
}
