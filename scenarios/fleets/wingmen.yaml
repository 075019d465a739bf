description: Four simulated wingmen, to try bench with no board and no PX4.
vehicles:
  - {system_id: 1, simulated: builtin}
  - {system_id: 2, simulated: builtin}
  - {system_id: 3, simulated: builtin}
  - {system_id: 4, simulated: builtin}
