# Every setting with its default. `ros2 launch` takes a copy as params_file, `terdnet` as --config.
/**:
  ros__parameters:
    # Image, or CompressedImage when the name ends in /compressed.
    image_topic: /camera/image_raw
    # Empty: camera_info beside the image topic.
    camera_info_topic: ""
    # Depth registered to the image, stored with keyframes. Empty: none.
    depth_topic: ""
    # Odometry, PoseStamped or PoseWithCovarianceStamped. Empty: use TF.
    pose_topic: ""
    # Whose pose pose_topic gives. Empty: Odometry's child frame, or base_link.
    pose_frame: ""
    # The fixed frame. A map in odom holds for one run only.
    map_frame: map
    # Seconds to wait for a pose that is newer than the image.
    pose_wait: 0.6
    # Poses more seconds apart than this are not interpolated.
    max_pose_gap: 1.0

    # Folder of the keyframe map. Empty: terdnet_ros/map in the ROS home.
    map_path: ""
    # map records, detect compares, auto records new places and compares old ones.
    mode: auto
    # Metres between keyframes.
    keyframe_distance: 0.15
    # Degrees between keyframes.
    keyframe_angle: 5.0
    # Metres that a keyframe reaches, unless the next is further away.
    max_distance: 1.0
    # A keyframe turned by more degrees is not compared.
    max_angle: 30.0

    # A shipped model's name, or a weights file.
    model: terdnet-sam-b
    # auto (CUDA if present), cpu, cuda or cuda:N.
    device: auto
    # The encoder's .safetensors or .pth file. Empty: use Hugging Face.
    encoder_weights: ""
    # Score that a change must pass somewhere. 0: the model's own.
    threshold: 0.0
    # Smaller patches, as a share of the image, are dropped.
    min_region: 0.0005
    # parallax, or for comparison a single homography, or none.
    alignment: parallax
