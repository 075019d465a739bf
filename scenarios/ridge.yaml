description: Six vehicles search a valley behind a ridge, and report each person to a ground station on the other side.
task: rescue
vehicles: 6
duration_s: 200
area: {north_m: 1200, east_m: 340}
sensor_radius_m: 40
terrain: {ridge_height_m: 60, ridge_north_m: 50, ridge_width_m: 500, roughness_m: 2, seed: 0}
ground_station: {north_m: -250, east_m: 170, antenna_height_m: 3}
rules: {people: 10, decoys: 2}
wind: {speed_mps: 3, gust_mps: 1}
link: meshtastic
policy: scripted
expect:
  score: {min: 0.3}
  reported_share: {min: 0.4}
  min_separation_m: {min: 3}
