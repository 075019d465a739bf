description: Three vehicles keep within 2 m of their places behind a leader that turns every few seconds.
task: formation
vehicles: 4
duration_s: 120
area: {north_m: 300, east_m: 300}
wind: {speed_mps: 3, gust_mps: 1}
link: lossy20
expect:
  score: {min: 0.85}
  min_separation_m: {min: 3}
