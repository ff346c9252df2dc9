# Defines tstore::client, the shared library, and tstore::client_static.

include(CMakeFindDependencyMacro)
find_dependency(Threads)

include("${CMAKE_CURRENT_LIST_DIR}/tensorstore-client-targets.cmake")
