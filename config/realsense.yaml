# For realsense2_camera 4.54 or later, started with align_depth.enable:=true enable_sync:=true.
/**:
  ros__parameters:
    image_topic: /camera/camera/color/image_raw
    camera_info_topic: /camera/camera/color/camera_info
    depth_topic: /camera/camera/aligned_depth_to_color/image_raw
