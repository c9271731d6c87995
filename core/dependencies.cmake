# The dependencies of the core library. The installed CMake package reads this file too.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(glslang CONFIG REQUIRED GLOBAL)
pkg_check_modules(PTESCOPE_LIBRARIES REQUIRED IMPORTED_TARGET GLOBAL
                  libcrypto libpcre2-8 libutf8proc libxxhash libzip pugixml sentencepiece)
