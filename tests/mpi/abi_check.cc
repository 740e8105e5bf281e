// Compares third_party/mpi_abi.h with a real header, which HEADER names. run.sh builds it.
#include <dlfcn.h>

#include <cstdio>
#include <type_traits>

#include HEADER
#include "third_party/mpi_abi.h"

namespace goc10d::mpi {
namespace {

template <class T, class... Any>
constexpr bool kIsOneOf = (std::is_same_v<T, Any> || ...);

template <class T>
constexpr bool kIsHandle = kIsOneOf<T, MPI_Comm, MPI_Group, MPI_Datatype, MPI_Op, MPI_Errhandler,
                                    MPI_Request, MPI_Message>;

// Whether our type of a parameter may stand for the real one.
template <class Ours, class Real>
constexpr bool fits() {
  if constexpr (std::is_same_v<Ours, Handle>) {
    return kIsHandle<Real> && (std::is_pointer_v<Real> || std::is_same_v<Real, int>);
  } else if constexpr (std::is_same_v<Ours, Handle*>) {
    return std::is_pointer_v<Real> && fits<Handle, std::remove_pointer_t<Real>>();
  } else if constexpr (std::is_same_v<Ours, Status*>) {
    return std::is_same_v<Real, MPI_Status*>;
  } else {
    return std::is_same_v<Ours, Real>;
  }
}

template <class... Ours, class... Real>
constexpr bool all_fit(int (* /*ours*/)(Ours...), int (* /*real*/)(Real...)) {
  return (fits<Ours, Real>() && ...);
}

#define GOC10D_CHECK(member, symbol) static_assert(all_fit(Functions().member, symbol), #symbol);
GOC10D_MPI_FUNCTIONS(GOC10D_CHECK)
#undef GOC10D_CHECK

#define GOC10D_COUNT(member, symbol) +1  // NOLINT(bugprone-macro-parentheses)
static_assert(sizeof(Functions) == sizeof(void*) * (GOC10D_MPI_FUNCTIONS(GOC10D_COUNT)));
#undef GOC10D_COUNT

static_assert(sizeof(Status) >= sizeof(MPI_Status) && alignof(Status) >= alignof(MPI_Status));
static_assert(kSuccess == MPI_SUCCESS);
static_assert(kMaxString >= MPI_MAX_LIBRARY_VERSION_STRING && kMaxString >= MPI_MAX_ERROR_STRING);

Constants declared() {
#if defined(OPEN_MPI)
  return open_mpi(
      [](const char* name) { return reinterpret_cast<Handle>(dlsym(RTLD_DEFAULT, name)); });
#elif defined(MPI_ABI_VERSION)
  return kStandardAbi;
#else
  return kMpich;
#endif
}

template <class Ours, class Real>
int differs(Ours ours, Real real, const char* name) {
  if (ours == (Ours)real) return 0;  // NOLINT(google-readability-casting): a pointer or an int
  std::printf("%s differs from %s\n", name, HEADER);
  return 1;
}

int count_differences() {
  auto [comm_world, byte, float32, float64, uint32, uint64, sum, errors_return, in_place,
        any_source, thread_multiple] = declared();
#define DIFFERS(ours, real) differs(ours, real, #real)
  return DIFFERS(comm_world, MPI_COMM_WORLD) + DIFFERS(byte, MPI_BYTE) +
         DIFFERS(float32, MPI_FLOAT) + DIFFERS(float64, MPI_DOUBLE) +
         DIFFERS(uint32, MPI_UINT32_T) + DIFFERS(uint64, MPI_UINT64_T) + DIFFERS(sum, MPI_SUM) +
         DIFFERS(errors_return, MPI_ERRORS_RETURN) + DIFFERS(in_place, MPI_IN_PLACE) +
         DIFFERS(any_source, MPI_ANY_SOURCE) + DIFFERS(thread_multiple, MPI_THREAD_MULTIPLE);
}

}  // namespace
}  // namespace goc10d::mpi

int main() { return goc10d::mpi::count_differences(); }
