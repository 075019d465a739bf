description: Four vehicles carry three batches of parcels from four depots, each within a minute.
task: delivery
vehicles: 4
duration_s: 180
area: {north_m: 300, east_m: 300}
wind: {speed_mps: 3, gust_mps: 1}
link: lossy20
expect:
  score: {min: 0.45}
  min_separation_m: {min: 3}
