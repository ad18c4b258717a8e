# The C library: a portable layer, and the kernels compiled once per instruction set.
include(CheckCCompilerFlag)
include(CheckSymbolExists)

file(GLOB portable_sources CONFIGURE_DEPENDS *.c)
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.c)

add_library(rapidhmm ${portable_sources})
add_library(rapidhmm::rapidhmm ALIAS rapidhmm)
rapidhmm_enable_warnings(rapidhmm)
target_sources(rapidhmm PUBLIC FILE_SET HEADERS BASE_DIRS include FILES include/rapidhmm.h)
set_target_properties(
  rapidhmm
  PROPERTIES VERSION ${PROJECT_VERSION}
             SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
             DEFINE_SYMBOL RHMM_BUILDING)
if(BUILD_SHARED_LIBS)
  target_compile_definitions(rapidhmm PUBLIC RHMM_SHARED)
endif()
if(UNIX)
  target_link_libraries(rapidhmm PRIVATE m)
endif()

function(rapidhmm_add_kernels isa)
  set(target rapidhmm_${isa})
  add_library(${target} OBJECT ${kernel_sources})
  rapidhmm_enable_warnings(${target})
  target_include_directories(${target} PRIVATE . include)
  target_compile_definitions(${target} PRIVATE RHMM_SIMD_HEADER="simd/${isa}.h")
  target_compile_options(${target} PRIVATE ${ARGN})
  target_sources(rapidhmm PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

if(CMAKE_OSX_ARCHITECTURES MATCHES ";")
  message(FATAL_ERROR "Build rapidhmm for one architecture at a time, and join them with lipo.")
endif()

# Ask the compiler what it targets: the host's processor says nothing about a cross-build.
check_symbol_exists(RHMM_X86 "${CMAKE_CURRENT_SOURCE_DIR}/platform.h" RAPIDHMM_TARGETS_X86)
check_symbol_exists(RHMM_ARM64 "${CMAKE_CURRENT_SOURCE_DIR}/platform.h" RAPIDHMM_TARGETS_ARM64)

# On Windows, GCC spills wide vectors with aligned moves to a stack that it has not aligned (GCC
# bug 54412). The assembler can turn those into unaligned moves.
if(RAPIDHMM_TARGETS_X86 AND (WIN32 OR CYGWIN) AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
  set(safe_spills -Wa,-muse-unaligned-vector-move)
  check_c_compiler_flag(${safe_spills} RAPIDHMM_HAS_SAFE_SPILLS)
  if(NOT RAPIDHMM_HAS_SAFE_SPILLS)
    message(FATAL_ERROR "With GCC on Windows, rapidhmm needs binutils 2.38 or later.")
  endif()
endif()

# Four sets that are all built for speed would not fit in a wheel of 2 MB. Scalar is there to check
# the others, and SSE2 runs only on a CPU without AVX2, where it then takes about 2.5 times as long.
if(MSVC)
  set(smallest -DRHMM_FALLBACK $<$<CONFIG:Release>:/Os>)
  set(small -DRHMM_FALLBACK)
else()
  set(smallest -DRHMM_FALLBACK $<$<CONFIG:Release>:-Os>)
  set(small -DRHMM_FALLBACK $<$<CONFIG:Release>:-O2>)
endif()

if(RAPIDHMM_TARGETS_X86)
  # The CPU reorders instructions anyway, and unrolled code that keeps its order compresses better.
  add_compile_options($<$<C_COMPILER_ID:GNU>:-fno-schedule-insns2>)
  rapidhmm_add_kernels(scalar ${smallest})
  rapidhmm_add_kernels(sse2 ${small})
  if(MSVC)
    rapidhmm_add_kernels(avx2 /arch:AVX2)
    rapidhmm_add_kernels(avx512 /arch:AVX512)
  elseif(RAPIDHMM_SIMDE)
    rapidhmm_add_kernels(avx2 -mavx2 -mfma ${small})
    rapidhmm_add_kernels(avx512 -Wno-psabi ${small})
    target_include_directories(rapidhmm_avx512 SYSTEM PRIVATE "${PROJECT_SOURCE_DIR}/tests/c/simde")
    target_compile_definitions(rapidhmm PRIVATE RHMM_SIMDE)
  else()
    rapidhmm_add_kernels(avx2 -mavx2 -mfma ${safe_spills})
    rapidhmm_add_kernels(avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma ${safe_spills})
  endif()
elseif(RAPIDHMM_TARGETS_ARM64)
  rapidhmm_add_kernels(scalar ${smallest})
  rapidhmm_add_kernels(neon)
else()
  rapidhmm_add_kernels(scalar)
endif()
