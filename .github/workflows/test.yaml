name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ros:
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy, kilted, lyrical]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: ros:${{ matrix.distro }}
      options: --shm-size 1g  # Fast DDS takes 32 MB for each process.
    defaults:
      run:
        shell: bash
    env:
      DEBIAN_FRONTEND: noninteractive
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v4
        with:
          path: src/terdnet_ros
      - name: Install
        run: |
          apt-get update && rosdep update
          rosdep install --from-paths src --ignore-src -y
          python3 src/terdnet_ros/tools/install.py /venv
          /venv/bin/pip install tensorboard
      - name: Build
        run: |
          . "/opt/ros/$ROS_DISTRO/setup.bash" && . /venv/bin/activate
          colcon build
      - name: Test
        run: |
          . install/setup.bash && . /venv/bin/activate
          terdnet doctor --seconds 0
          python -m pytest src/terdnet_ros/test
