shardops_test_program(input SOURCES files.cpp arrangement_test.cpp compare_test.cpp formats_test.cpp
                      netcdf_test.cpp random_test.cpp
                      LIBRARIES test_support test_program HDF5::HDF5)
shardops_add_test(io.input COMMAND $<TARGET_FILE:test_input>)

shardops_test_program(fields SOURCES files.cpp fields_test.cpp labels_test.cpp
                      LIBRARIES test_program shardops_io HDF5::HDF5 GTest::gmock_main)
shardops_add_test(io.fields COMMAND $<TARGET_FILE:test_fields>)

shardops_test_program(output SOURCES files.cpp output_test.cpp LIBRARIES test_support test_program HDF5::HDF5)
foreach(ranks 1 2 3 5)
  shardops_add_test(io.output.${ranks} RANKS ${ranks} COMMAND $<TARGET_FILE:test_output>)
endforeach()
# The output's name has a colon, which ROMIO reads in its own way.
shardops_add_test(io.output.romio RANKS 2 COMMAND $<TARGET_FILE:test_output> --gtest_filter=*HoldsWholeTensors*
                  ENVIRONMENT OMPI_MCA_io_romio321_priority=100 OMPI_MCA_io_romio341_priority=100)

shardops_test_program(formats SOURCES files.cpp formats/savers.cpp formats/classic_test.cpp formats/flat_test.cpp
                      formats/headers_test.cpp formats/slice_test.cpp
                      LIBRARIES test_program shardops_io HDF5::HDF5 ${NETCDF_LIBRARY} ${ZIP_LIBRARY} GTest::gmock_main)
target_include_directories(test_formats SYSTEM PRIVATE ${NETCDF_INCLUDE_DIR} ${ZIP_INCLUDE_DIR})
shardops_add_test(io.formats COMMAND $<TARGET_FILE:test_formats>)
