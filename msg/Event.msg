# One confirmed change. Times are image stamps, and places are in the header's frame.
string OPEN="open"
string CLEARED="cleared"
string SUPERSEDED="superseded"
string ACCEPTED="accepted"
string IGNORED="ignored"

string APPEARED="appeared"
string DISAPPEARED="disappeared"
string CHANGED="changed"

string DEPTH="depth"
string TRIANGULATED="triangulated"
string GUESSED="guessed"
string UNKNOWN="unknown"

std_msgs/Header header  # When it was confirmed, and the map frame.
uint64 id
string uid  # Unique across robots and cameras.
string camera  # The images' frame_id.
uint64 revision  # Counts the changes to all events of this node.
string state
string kind  # CHANGED is a thing that was moved, replaced or repainted.
float32 confidence  # From 0 to 1.
builtin_interfaces/Time first_seen
builtin_interfaces/Time last_seen
builtin_interfaces/Time cleared  # Zero unless it has cleared.

geometry_msgs/Point position  # Of its centre.
geometry_msgs/Vector3 size  # Along the frame's axes.
string located  # How its distance is known. If GUESSED, only its direction is right.
                # If UNKNOWN, there are no poses, and position, size and camera_pose are NaN.

# The frame that shows it best.
builtin_interfaces/Time image_stamp
int64 keyframe_id
geometry_msgs/Pose camera_pose
Region region
sensor_msgs/CompressedImage before  # Crops of one size, aligned with each other.
sensor_msgs/CompressedImage after
