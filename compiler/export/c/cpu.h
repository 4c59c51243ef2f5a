#include "library.h"

/* What tables.py writes for a CPU. The plan's kernels are the functions themselves. */
extern const struct CpuProgram {
  int64_t most_threads;
  int64_t scratch_bytes; /* An operand. */
  const char *processor;
  const char *features; /* LLVM's names, each between two commas. */
} on_cpu;

/* processor.c */
OngrainStatus check_processor(OngrainContext *);
