cmake_minimum_required(VERSION 3.16)
project(terdnet_ros)

option(MESSAGES_ONLY "Leave the Python code to an editable pip install" OFF)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(sensor_msgs REQUIRED)
find_package(std_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/Event.msg msg/InspectionPoint.msg msg/Region.msg msg/Result.msg
  srv/Accept.srv srv/Check.srv srv/Ignore.srv srv/ListEvents.srv srv/ListPoints.srv
  srv/LoadMap.srv srv/Prune.srv srv/RemovePoint.srv
  DEPENDENCIES builtin_interfaces geometry_msgs sensor_msgs std_msgs)

if(NOT MESSAGES_ONLY)
  # rosidl already installs a Python package of this name, so the code goes into that one.
  ament_get_python_install_dir(python_dir)
  set(package_dir ${python_dir}/${PROJECT_NAME})
  file(GLOB modules terdnet_ros/*.py terdnet_ros/py.typed)
  file(GLOB folders RELATIVE ${PROJECT_SOURCE_DIR} terdnet_ros/*)
  # In the source, definitions is a link to msg/, which would not lead there once installed.
  list(FILTER folders EXCLUDE REGEX "\\.|__pycache__|definitions")
  install(FILES ${modules} DESTINATION ${package_dir})
  install(DIRECTORY ${folders} DESTINATION ${package_dir} PATTERN __pycache__ EXCLUDE)
  install(DIRECTORY msg/ DESTINATION ${package_dir}/definitions)
  install(PROGRAMS scripts/terdnet DESTINATION bin)
endif()
install(PROGRAMS scripts/scd_node scripts/replay_node scripts/robustness_node
  DESTINATION lib/${PROJECT_NAME})
install(DIRECTORY config demo launch DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

if(BUILD_TESTING AND NOT MESSAGES_ONLY)
  find_package(ament_cmake_pytest REQUIRED)
  # Those that depend on ROS and on how the package is installed. `pytest` runs them all.
  foreach(name doctor inputs launch node ros_versions)
    ament_add_pytest_test(${name} test/test_${name}.py
      TIMEOUT 1800 WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/ament_cmake_pytest)
  endforeach()
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/ament_cmake_pytest)
endif()

ament_export_dependencies(rosidl_default_runtime)
ament_package()
