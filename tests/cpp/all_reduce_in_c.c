/* A plain C program: three threads all-reduce through the shared library. */
#include <goc10d.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { kRanks = 3 };
static const int64_t kTimeoutNs = 60000000000;

static goc10d_store store;

struct rank {
  pthread_t thread;
  int32_t number;
  float value;
};

static void check(goc10d_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", error->message);
  abort();
}

static void* run(void* argument) {
  struct rank* rank = argument;
  goc10d_config config = {.struct_size = sizeof config,
                          .backend = "threaded",
                          .rank = rank->number,
                          .size = kRanks,
                          .timeout_ns = kTimeoutNs,
                          .store = store};
  goc10d_group* group = NULL;
  check(goc10d_group_create(&config, &group));

  goc10d_tensor tensor = {.data = &rank->value, .count = 1, .dtype = GOC10D_FLOAT32};
  goc10d_call call = {.struct_size = sizeof call,
                      .kind = GOC10D_ALL_REDUCE,
                      .op = GOC10D_SUM,
                      .dst = &tensor,
                      .dst_len = 1};
  check(goc10d_run(group, &call));
  goc10d_group_destroy(group);
  return NULL;
}

int main(void) {
  if (goc10d_abi_version() < GOC10D_ABI_VERSION) return EXIT_FAILURE;
  check(goc10d_memory_store_create(kTimeoutNs, &store));
  struct rank ranks[kRanks];
  for (int32_t i = 0; i < kRanks; i++) {
    ranks[i] = (struct rank){.number = i, .value = (float)(i + 1)};
    pthread_create(&ranks[i].thread, NULL, run, &ranks[i]);
  }
  int wrong = 0;
  for (int i = 0; i < kRanks; i++) {
    pthread_join(ranks[i].thread, NULL);
    printf("rank %d has %g\n", i, ranks[i].value);
    wrong += ranks[i].value != 6;
  }
  goc10d_memory_store_destroy(&store);
  return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
