# For zed_wrapper 5.1 or later. Before that, the image was /zed/zed_node/rgb/image_rect_color.
# Its calibration is found beside it.
# The ZED's own map frame starts anew at each launch, so a map of keyframes would hold for one run.
# Either give it a saved area (pos_tracking.area_file_path), or launch it with publish_tf:=false
# and let the robot's localiser publish map.
/**:
  ros__parameters:
    image_topic: /zed/zed_node/rgb/color/rect/image
    depth_topic: /zed/zed_node/depth/depth_registered
