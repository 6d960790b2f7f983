# Merge this into Nav2's parameters, beside the laser that the layer already has.
global_costmap:
  global_costmap:
    ros__parameters:
      obstacle_layer:
        observation_sources: scan changes
        changes:
          topic: /scd/change_points
          data_type: PointCloud2
          # The points are in the map frame, and Nav2 would measure their range from its origin.
          sensor_frame: base_link
          obstacle_max_range: 10.0
          min_obstacle_height: 0.05
          max_obstacle_height: 2.0
          marking: true
          clearing: false
