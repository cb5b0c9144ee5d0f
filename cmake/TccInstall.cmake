# Installs the tool, libtccrt and its headers, with files for CMake and pkg-config that keep working
# when the prefix is moved. `cpack` makes an archive of the same.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS tccrt tcc EXPORT TccTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/tcc/Runtime.h include/tcc/c_api.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tcc)
install(FILES include/tcc/IR/DType.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tcc/IR)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Tcc)
install(EXPORT TccTargets NAMESPACE Tcc:: DESTINATION ${package_folder})
write_basic_package_version_file(TccConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/TccConfig.cmake cmake/TccAddKernels.cmake
              ${PROJECT_BINARY_DIR}/TccConfigVersion.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH prefix_to_include ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tccrt.pc.in tccrt.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tccrt.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME tcc-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
