# Uses the subscriber as an autopilot's own project would.
cmake_minimum_required(VERSION 3.16)
project(ringsight_probe LANGUAGES CXX)
add_compile_options(-Wall -Wextra -Werror)
add_subdirectory(../../deploy/subscriber subscriber)
add_executable(probe probe.cpp)
target_link_libraries(probe PRIVATE ringsight::subscriber)
add_dependencies(probe ringsight_lookout)
