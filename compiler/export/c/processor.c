/* Refuses a processor on which a kernel would die of an illegal instruction. The features listed
 * are those that LLVM may use of its own accord. */

#include "cpu.h"

#include <stdio.h>
#include <string.h>

typedef struct {
  const char *name;
  bool is_present;
} Feature;

static OngrainStatus require(OngrainContext *context, const Feature *features, size_t count) {
  for (size_t n = 0; n < count; n++) {
    char listed[32];
    snprintf(listed, sizeof listed, ",%s,", features[n].name);
    if (!features[n].is_present && strstr(on_cpu.features, listed))
      return fail(context, ONGRAIN_BAD_DEVICE,
                  "this library is for %s, and this processor lacks %s; compile the model for an "
                  "architecture that it has, such as \"cpu:x86-64-v3\" or \"cpu:aarch64\"",
                  on_cpu.processor, features[n].name);
  }
  return ONGRAIN_OK;
}

#if defined(__x86_64__)
#include <cpuid.h>

typedef struct {
  unsigned a, b, c, d;
} Leaf;

static Leaf leaf(unsigned number, unsigned subleaf) {
  Leaf words = {0};
  __get_cpuid_count(number, subleaf, &words.a, &words.b, &words.c, &words.d);
  return words;
}

/* Whether the system saves these sets of registers. */
static bool saves(Leaf basic, unsigned sets) {
  unsigned low = 0, high;
  if (basic.c & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return (low & sets) == sets;
}

OngrainStatus check_processor(OngrainContext *context) {
  Leaf basic = leaf(1, 0), seven = leaf(7, 0), more = leaf(7, 1), amd = leaf(0x80000001, 0);
  bool avx10 = more.d & bit_AVX10;
  const Feature features[] = {
      {"sse3", basic.c & bit_SSE3},
      {"ssse3", basic.c & bit_SSSE3},
      {"sse4.1", basic.c & bit_SSE4_1},
      {"sse4.2", basic.c & bit_SSE4_2},
      {"popcnt", basic.c & bit_POPCNT},
      {"movbe", basic.c & bit_MOVBE},
      {"avx", basic.c & bit_AVX && saves(basic, 0x6)},
      {"avx2", seven.b & bit_AVX2 && saves(basic, 0x6)},
      {"f16c", basic.c & bit_F16C},
      {"fma", basic.c & bit_FMA},
      {"bmi", seven.b & bit_BMI},
      {"bmi2", seven.b & bit_BMI2},
      {"lzcnt", amd.c & bit_LZCNT},
      {"sse4a", amd.c & bit_SSE4a},
      {"fma4", amd.c & bit_FMA4},
      {"xop", amd.c & bit_XOP},
      {"tbm", amd.c & bit_TBM},
      {"gfni", seven.c & bit_GFNI},
      {"avxvnni", more.a & bit_AVXVNNI},
      {"avxifma", more.a & bit_AVXIFMA},
      {"avxvnniint8", more.d & bit_AVXVNNIINT8},
      {"avxvnniint16", more.d & bit_AVXVNNIINT16},
      {"avxneconvert", more.d & bit_AVXNECONVERT},
      {"avx512f", seven.b & bit_AVX512F && saves(basic, 0xE6)},
      {"avx512bw", seven.b & bit_AVX512BW},
      {"avx512cd", seven.b & bit_AVX512CD},
      {"avx512dq", seven.b & bit_AVX512DQ},
      {"avx512vl", seven.b & bit_AVX512VL},
      {"avx512ifma", seven.b & bit_AVX512IFMA},
      {"avx512vbmi", seven.c & bit_AVX512VBMI},
      {"avx512vbmi2", seven.c & bit_AVX512VBMI2},
      {"avx512vnni", seven.c & bit_AVX512VNNI},
      {"avx512bitalg", seven.c & bit_AVX512BITALG},
      {"avx512vpopcntdq", seven.c & bit_AVX512VPOPCNTDQ},
      {"avx512bf16", more.a & bit_AVX512BF16},
      {"avx512fp16", seven.d & bit_AVX512FP16},
      {"avx10.2", avx10 && (leaf(0x24, 0).b & 0xFF) >= 2},
      {"egpr", more.d & bit_APXF && saves(basic, 1 << 19)},
  };
  return require(context, features, sizeof features / sizeof *features);
}

#else
#include <sys/auxv.h>

OngrainStatus check_processor(OngrainContext *context) {
  unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
  const Feature features[] = {
      {"neon", first & HWCAP_ASIMD},
      {"lse", first & HWCAP_ATOMICS},
      {"fullfp16", first & HWCAP_ASIMDHP},
      {"dotprod", first & HWCAP_ASIMDDP},
      {"sha3", first & HWCAP_SHA3},
      {"sve", first & HWCAP_SVE},
      {"sve2", second & HWCAP2_SVE2},
      {"i8mm", second & HWCAP2_I8MM},
      {"bf16", second & HWCAP2_BF16},
  };
  return require(context, features, sizeof features / sizeof *features);
}
#endif
