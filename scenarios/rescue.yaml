description: Four vehicles search 9 hectares for six people, and gather in pairs to drop aid.
task: rescue
vehicles: 4
duration_s: 180
area: {north_m: 300, east_m: 300}
wind: {speed_mps: 3, gust_mps: 1}
link: lossy20
policy: student
expect:
  score: {min: 0.5}
  min_separation_m: {min: 3}
