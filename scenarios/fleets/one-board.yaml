description: One board on USB that simulates itself (SYS_HITL=2), and three simulated wingmen.
vehicles:
  - {system_id: 1, url: "serial:///dev/ttyACM0:921600"}   # For SYS_HITL=1, add feed_sensors: true.
  - {system_id: 2, simulated: builtin}
  - {system_id: 3, simulated: builtin}
  - {system_id: 4, simulated: builtin}
