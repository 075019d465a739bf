description: Two PX4 SITL instances that you started yourself, such as Gazebo's or the container's.
vehicles:
  - {system_id: 1, url: "udpin://127.0.0.1:14540"}
  - {system_id: 2, url: "udpin://127.0.0.1:14541"}
