cmake_minimum_required(VERSION 3.16)
project(user C)

find_package(PkgConfig REQUIRED)
pkg_check_modules(RMQRETRY REQUIRED IMPORTED_TARGET rmqretry>=1)

add_executable(user user.c)
target_link_libraries(user PRIVATE PkgConfig::RMQRETRY)
