#include <stddef.h>
#include <stdint.h>

#define GOC10D_API
#define GOC10D_ABI_VERSION 1
#define GOC10D_MAX_DIMS 32

enum { GOC10D_SUM, GOC10D_MIN };

typedef struct goc10d_fixed {
  int64_t count;
} goc10d_fixed;

typedef struct goc10d_growing {
  size_t struct_size;
  int32_t (*poll)(uintptr_t user);
  int32_t root;
} goc10d_growing;

typedef struct goc10d_group goc10d_group;

GOC10D_API void goc10d_run(goc10d_group* group, int32_t peer);
