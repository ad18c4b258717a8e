# rapidhmm._core: the Cython bridge, with the C library linked in.
if(NOT SKBUILD_PROJECT_VERSION VERSION_EQUAL PROJECT_VERSION)
  message(FATAL_ERROR "config.py has version ${SKBUILD_PROJECT_VERSION}, "
                      "but rapidhmm.h has ${PROJECT_VERSION}. Change them together.")
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
file(GLOB bridge_parts CONFIGURE_DEPENDS src/rapidhmm/bridge/*)
add_custom_command(
  OUTPUT _core.c
  COMMAND Python::Interpreter -m cython "${PROJECT_SOURCE_DIR}/src/rapidhmm/_core.pyx" -o _core.c
  DEPENDS src/rapidhmm/_core.pyx ${bridge_parts}
  VERBATIM)
if(SKBUILD_SABI_COMPONENT)
  set(stable_abi USE_SABI 3.11)
  set(optimisation -O2)
else()
  # A free-threaded Python counts references in longer code, which would take the wheel over 2 MB.
  set(optimisation -Os)
endif()
python_add_library(_core MODULE WITH_SOABI ${stable_abi} _core.c)
target_link_libraries(_core PRIVATE rapidhmm)
# Cython marks most of its helpers as inline, and so doubles the bridge's size for little speed.
if(NOT MSVC)
  target_compile_options(_core PRIVATE -DCYTHON_INLINE= $<$<CONFIG:Release>:${optimisation}>)
endif()
# The headers of a free-threaded Python on Windows do not say that it is one.
if(WIN32 AND SKBUILD_SOABI MATCHES "^cp[0-9]+t")
  target_compile_definitions(_core PRIVATE Py_GIL_DISABLED=1)
endif()
install(TARGETS _core DESTINATION rapidhmm)
