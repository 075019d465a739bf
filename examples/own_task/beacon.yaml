# hil run examples/own_task/beacon.yaml
task: beacon.py:BEACON
duration_s: 20
area: {north_m: 80, east_m: 80}
expect:
  score: {min: 1}
