cmake_minimum_required(VERSION 3.16)
project(terdnet_ros)

option(MESSAGES_ONLY "Leave the Python code to an editable pip install" OFF)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME} msg/Region.msg msg/Result.msg DEPENDENCIES std_msgs)

if(NOT MESSAGES_ONLY)
  # rosidl already installs a Python package of this name, so the code goes into that one.
  ament_get_python_install_dir(python_dir)
  install(DIRECTORY terdnet_ros/ DESTINATION ${python_dir}/${PROJECT_NAME}
    PATTERN __pycache__ EXCLUDE)
  install(PROGRAMS scripts/terdnet DESTINATION bin)
endif()
install(PROGRAMS scripts/scd_node scripts/robustness_node DESTINATION lib/${PROJECT_NAME})
install(DIRECTORY config demo launch DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
