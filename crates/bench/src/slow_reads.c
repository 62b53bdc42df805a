/* Preloaded, it makes every positioned read take DELAY_US longer, as a network disk would. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>

static ssize_t (*real_pread)(int, void *, size_t, off64_t);

__attribute__((constructor)) static void find_real_pread(void) {
  real_pread = dlsym(RTLD_NEXT, "pread64");
}

ssize_t pread64(int file, void *buffer, size_t length, off64_t offset) {
  usleep(DELAY_US);
  return real_pread(file, buffer, length, offset);
}
