/* Changes the file `a` by the system call that its argument names. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static int scribble(int file) { return write(file, "XX", 2) != 2; }

static void *in_thread(void *unused) { return (void *)(long)scribble(open("a", O_WRONLY)); }

int main(int count, char **words) {
    const char *way = words[1];
    char path[64];
    if (!strcmp(way, "exchange")) return renameat2(AT_FDCWD, "a", AT_FDCWD, "dir", RENAME_EXCHANGE);
    if (!strcmp(way, "truncate")) return truncate("a", 1);
    if (!strcmp(way, "dirfd")) return scribble(openat(open("dir", O_RDONLY), "../link", O_RDWR));
    if (!strcmp(way, "append-then-truncate")) return ftruncate(open("big", O_WRONLY | O_APPEND), 1);
    if (!strcmp(way, "append-then-seek")) {
        int file = open("big", O_WRONLY | O_APPEND);
        return fcntl(file, F_SETFL, 0) || scribble(file);
    }
    if (!strcmp(way, "mmap")) {
        int file = open("a", O_RDWR);
        char *bytes = mmap(NULL, 2, PROT_WRITE, MAP_SHARED, file, 0);
        close(file);
        usleep(200000);
        bytes[0] = 'X';
        return 0;
    }
    if (!strcmp(way, "openat2")) {
        struct open_how how = {.flags = O_WRONLY};
        return scribble(syscall(SYS_openat2, AT_FDCWD, "a", &how, sizeof how));
    }
    if (!strcmp(way, "proc")) {
        sprintf(path, "/proc/%d/fd/%d", getpid(), open("a", O_RDONLY));
        return scribble(open(path, O_WRONLY));
    }
    if (!strcmp(way, "tmpfile")) {
        int file = open(".", O_TMPFILE | O_WRONLY, 0644);
        sprintf(path, "/proc/self/fd/%d", file);
        return scribble(file) || linkat(AT_FDCWD, path, AT_FDCWD, "new", AT_SYMLINK_FOLLOW);
    }
    if (!strcmp(way, "thread")) {
        pthread_t thread;
        void *failed;
        return pthread_create(&thread, NULL, in_thread, NULL) || pthread_join(thread, &failed) || failed;
    }
    if (!strcmp(way, "io_uring")) {
        char settings[120] = {0};
        return syscall(SYS_io_uring_setup, 1, settings) != -1 || errno != ENOSYS;
    }
    return 2;
}
