description: Four vehicles survey 9 hectares, and give eight points of interest a second look.
task: recon
vehicles: 4
duration_s: 150
area: {north_m: 300, east_m: 300}
wind: {speed_mps: 3, gust_mps: 1}
link: lossy20
expect:
  score: {min: 0.75}
  min_separation_m: {min: 3}
