if(CMAKE_CROSSCOMPILING)
  # The installed GoogleTest is built for this machine, but Debian ships its sources too.
  set(GOC10D_GOOGLETEST_SOURCES /usr/src/googletest CACHE PATH "GoogleTest, for a cross build")
  set(INSTALL_GTEST OFF)
  add_subdirectory(${GOC10D_GOOGLETEST_SOURCES} googletest EXCLUDE_FROM_ALL)
  target_compile_options(gtest PRIVATE -O0)
  target_compile_options(gmock PRIVATE -O0)
else()
  find_package(GTest CONFIG REQUIRED)
endif()
include(GoogleTest)

# Only a hang takes this long, even on a loaded machine.
set(timeout_seconds 300)

# The C++ tests link the objects, and so reach what the library hides.
file(GLOB cxx_tests CONFIGURE_DEPENDS *.cc)
add_executable(goc10d_test ${cxx_tests})
target_link_libraries(goc10d_test PRIVATE goc10d_objects GTest::gmock GTest::gmock_main)
# Optimising GoogleTest's macros any further takes longer than the tests do.
target_compile_options(goc10d_test PRIVATE $<$<CONFIG:Release>:-Og>)
gtest_discover_tests(goc10d_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT ${timeout_seconds}
                     NO_PRETTY_VALUES PROPERTIES TIMEOUT ${timeout_seconds})

# Each C file is a program that sees the library as its users do.
file(GLOB c_tests CONFIGURE_DEPENDS *.c)
foreach(source IN LISTS c_tests)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
  target_compile_options(${name} PRIVATE -Wpedantic -UNDEBUG)
  target_link_libraries(${name} PRIVATE goc10d Threads::Threads)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT ${timeout_seconds})
endforeach()
