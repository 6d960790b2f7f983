# Every setting with its default. `ros2 launch` takes a copy as params_file, `terdnet` as --config.
/**:
  ros__parameters:
    # Image, or CompressedImage when the name ends in /compressed.
    image_topic: /camera/image_raw
    # Empty: camera_info beside the image topic.
    camera_info_topic: ""
    # Depth registered to the image. Empty: none.
    depth_topic: ""
    # A mask from your own detector, whose pixels raise no event. Empty: none.
    exclude_topic: ""
    # False: find keyframes from the images alone.
    use_pose: true
    # Such as /robot1/tf. Its static twin ends in _static.
    tf_topic: /tf
    # Odometry, PoseStamped or PoseWithCovarianceStamped. Empty: use TF.
    pose_topic: ""
    # Whose pose pose_topic gives. Empty: Odometry's child frame, or base_link.
    pose_frame: ""
    # If it exists, its covariance counts in place of pose_topic's.
    covariance_topic: /amcl_pose
    # The fixed frame. A map in odom holds for one run only.
    map_frame: map
    # Seconds that an image waits for a newer pose, or for depth.
    pose_wait: 0.6
    # Poses more seconds apart than this are not interpolated.
    max_pose_gap: 1.0

    # Folder of the keyframe map. Empty: terdnet_ros/map in the ROS home.
    map_path: ""
    # map records, detect compares, auto records new places and compares old ones.
    mode: auto
    # A name, such as night, under which mode map records known places again.
    appearance: ""
    # Metres between keyframes.
    keyframe_distance: 0.15
    # Degrees between keyframes.
    keyframe_angle: 5.0
    # Metres that a keyframe reaches, unless the next is further away.
    max_distance: 1.0
    # A keyframe turned by more degrees is not compared.
    max_angle: 30.0
    # Gigabytes of disk for keyframes' features. 0: none.
    feature_cache: 2.0

    # A shipped model's name, a weights file, or an ONNX export.
    model: terdnet-dino
    # auto (CUDA if present), cpu, cuda or cuda:N.
    device: auto
    # auto (the fastest for the device), openvino, onnxruntime or torch.
    runtime: auto
    # auto (float16 on CUDA, else int8), float32, or another by name.
    precision: auto
    # The encoder's .safetensors or .pth file. Empty: use Hugging Face.
    encoder_weights: ""
    # Long side at which frames are compared. 0: by device.
    resolution: 0
    # Score that a change must pass somewhere. 0: the model's own.
    threshold: 0.0
    # Smaller patches, as a share of the image, are dropped.
    min_region: 0.00005
    # parallax, or for comparison a single homography, or none.
    alignment: parallax

    # File that keeps the events. Empty: events.sqlite3 in the map's folder.
    events_path: ""
    # Seconds that a change must be seen in place to be an event.
    confirm_time: 1.5
    # People stay in the mask, but raise no event.
    ignore_people: true
    # A pose less sure than this, in metres, raises no event.
    max_pose_sigma: 0.5
    # The same for its heading, in degrees.
    max_heading_sigma: 30.0

    # False: wait for a lifecycle manager.
    autostart: true
    # Start paused, to look only when asked to check.
    paused: false
    # Most frames a second to take up. 0: no cap.
    max_rate: 0.0
    # A frame that takes more seconds ends the node.
    frame_timeout: 300.0
