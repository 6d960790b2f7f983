# For zed_wrapper 5.1 or later. Before that, the image was /zed/zed_node/rgb/image_rect_color.
# Its calibration is found beside it.
/**:
  ros__parameters:
    image_topic: /zed/zed_node/rgb/color/rect/image
    depth_topic: /zed/zed_node/depth/depth_registered
