#include "cli/run/check.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The kernel's limits on a #! line, and on scripts that interpret scripts. */
enum { HEAD_SIZE = 256, MAX_DEPTH = 5 };

static bool check_name(const char *name, int depth, run_problem *problem);
static bool check_file(const char *path, int depth, run_problem *problem);

__attribute__((format(printf, 2, 3))) static bool refuse(run_problem *problem, const char *format,
                                                         ...) {
    run_problem result;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    *problem = result;
    return false;
}

/* `line` is what follows "#!". */
static bool check_script(const char *path, char *line, int depth, run_problem *problem) {
    line[strcspn(line, "\n")] = '\0';
    if (strchr(line, '\r'))
        return refuse(problem, "'%s' has Windows line endings (CRLF): save it with LF", path);
    char *rest = NULL;
    const char *interpreter = strtok_r(line, " \t", &rest);
    if (!interpreter)
        return refuse(problem, "the #! line of '%s' names no interpreter", path);
    const char *argument = strtok_r(NULL, " \t", &rest);
    /* env itself would start, and then fail for every message. */
    const char *slash = strrchr(interpreter, '/');
    bool through_env = argument && strcmp(slash ? slash + 1 : interpreter, "env") == 0;
    if (through_env && strcmp(argument, "-S") == 0)
        argument = strtok_r(NULL, " \t", &rest);
    else if (through_env && *argument != '-' && strtok_r(NULL, " \t", &rest))
        return refuse(problem, "the #! line of '%s' gives env several words, which needs env -S",
                      path);
    bool names_program = through_env && argument && *argument != '-' && !strpbrk(argument, "=$\"'");
    if (check_file(interpreter, depth + 1, problem) &&
        (!names_program || check_name(argument, depth + 1, problem)))
        return true;
    return depth == 0 && refuse(problem, "the #! line of '%s' is wrong: %s", path, problem->text);
}

/* A binary built for another C library names a loader that is not here. */
static bool check_binary(const char *path, int file, run_problem *problem) {
    ElfW(Ehdr) header;
    ElfW(Phdr) segment;
    if (pread(file, &header, sizeof header, 0) != sizeof header)
        return refuse(problem, "'%s' is cut short", path);
    for (size_t i = 0; header.e_phentsize == sizeof segment && i < header.e_phnum; i++) {
        char loader[PATH_MAX] = "";
        if (pread(file, &segment, sizeof segment, (off_t)(header.e_phoff + i * sizeof segment)) !=
            sizeof segment)
            return refuse(problem, "'%s' is cut short", path);
        if (segment.p_type == PT_INTERP &&
            pread(file, loader, sizeof loader - 1, (off_t)segment.p_offset) > 0 &&
            access(loader, X_OK) != 0)
            return refuse(problem, "'%s' was built for another system: it needs '%s'", path,
                          loader);
    }
    return true;
}

static bool check_content(const char *path, int file, int depth, run_problem *problem) {
    char head[HEAD_SIZE + 1] = "";
    ssize_t length = read(file, head, HEAD_SIZE);
    if (strncmp(head, "#!", 2) == 0)
        return check_script(path, head + 2, depth, problem);
    if (strncmp(head, ELFMAG, SELFMAG) == 0)
        return check_binary(path, file, problem);
    if (strncmp(head, "\xef\xbb\xbf", 3) == 0 || strncmp(head, "\xff\xfe", 2) == 0)
        return refuse(problem, "'%s' begins with a byte order mark: save it as UTF-8 without one",
                      path);
    /* What is not text may be of a format that the kernel has been taught. */
    return (ssize_t)strlen(head) < length ||
           refuse(problem, "'%s' needs a first line such as #!/bin/sh", path);
}

static bool check_file(const char *path, int depth, run_problem *problem) {
    struct stat status;
    if (depth > MAX_DEPTH)
        return refuse(problem, "its interpreters name each other");
    if (stat(path, &status) != 0)
        return refuse(problem, "'%s': %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        return refuse(problem, "'%s' is not a file", path);
    if (access(path, X_OK) != 0)
        return refuse(problem, "'%s' is not executable: see chmod +x", path);
    /* A binary may be run by a user who may not read it. */
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return true;
    bool good = check_content(path, file, depth, problem);
    close(file);
    return good;
}

static bool check_name(const char *name, int depth, run_problem *problem) {
    if (strchr(name, '/'))
        return check_file(name, depth, problem);
    const char *folders = getenv("PATH");
    for (const char *folder = folders ? folders : "/bin:/usr/bin"; folder;) {
        int length = (int)strcspn(folder, ":");
        char path[PATH_MAX];
        struct stat status;
        snprintf(path, sizeof path, "%.*s%s%s", length, folder, length ? "/" : "", name);
        if (access(path, X_OK) == 0 && stat(path, &status) == 0 && S_ISREG(status.st_mode))
            return check_file(path, depth, problem);
        folder = folder[length] ? folder + length + 1 : NULL;
    }
    if (access(name, F_OK) == 0)
        return refuse(problem, "'%s' is not on PATH: for the file here, write ./%s", name, name);
    return refuse(problem, "'%s' is not on PATH%s", name,
                  strchr(name, ' ') ? ": no shell is used, so give each argument as its own word"
                                    : "");
}

bool run_can_start(const char *name, run_problem *problem) { return check_name(name, 0, problem); }
