/* The constants lie in a file beside the library. Mapped, they are read only as they are used, and
 * all processes share one copy. */

#include "library.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static char path[PATH_MAX + NAME_MAX + 1];

/* The loader may know the library by a relative path, and the working folder may change later. */
__attribute__((constructor)) static void find_weights(void) {
  Dl_info library;
  char loaded[PATH_MAX] = "", folder[PATH_MAX];
  if (dladdr(&program, &library)) snprintf(loaded, sizeof loaded, "%s", library.dli_fname);
  const char *relative = dirname(loaded), *absolute = realpath(relative, folder);
  snprintf(path, sizeof path, "%s/%s", absolute ? absolute : relative, program.weights_name);
}

static OngrainStatus refuse(OngrainContext *context, const char *problem) {
  return fail(context, ONGRAIN_BAD_WEIGHTS,
              "cannot use %.700s: %s; put the file that was exported with the library beside it",
              path, problem);
}

static OngrainStatus map_file(OngrainContext *context, int file, char **weights) {
  struct stat status;
  char start[program.weights_start_bytes];
  if (fstat(file, &status)) return refuse(context, strerror(errno));
  if (pread(file, start, sizeof start, 0) != (ssize_t)sizeof start ||
      memcmp(start, program.weights_start, sizeof start))
    return refuse(context, "it does not hold this library's weights");
  if ((size_t)status.st_size != program.weights_bytes) return refuse(context, "its size is wrong");
  char *memory = mmap(NULL, program.weights_bytes, PROT_READ, MAP_PRIVATE, file, 0);
  if (memory == MAP_FAILED)
    return errno == ENOMEM ? out_of_memory(context, program.weights_bytes)
                           : refuse(context, strerror(errno));
  *weights = memory;
  return ONGRAIN_OK;
}

/* A program without constants has no file, and `*weights` is left as it is. */
OngrainStatus map_weights(OngrainContext *context, char **weights) {
  if (!program.constants) return ONGRAIN_OK;
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return refuse(context, strerror(errno));
  OngrainStatus status = map_file(context, file, weights);
  close(file);
  return status;
}

void unmap_weights(char *weights) {
  if (weights) munmap(weights, program.weights_bytes);
}
