# A user's project. The tests copy it out of the tree and build it against an installed prefix.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(tensorstore-client 0.1 REQUIRED)

add_executable(with_shared main.cpp)
target_link_libraries(with_shared PRIVATE tstore::client)

add_executable(with_static main.cpp)
target_link_libraries(with_static PRIVATE tstore::client_static)
