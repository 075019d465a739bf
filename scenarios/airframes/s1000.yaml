description: A 9 kg octorotor, the DJI S1000 with a payload
mass_kg: 9
rotor_count: 8
arm_length_m: 0.575
max_thrust_n: 27
rotor_diameter_m: 0.381
drag_area_m2: 0.25
battery_wh: 355
battery_cells: 6
hover_power_w: 1180
sources:
  - "rotor_count, arm_length_m, max_thrust_n, drag_area_m2: NASA's model, https://github.com/nasa/progpy, src/progpy/models/aircraft_model/vehicles/vehicles.py. The arm includes the body's radius, and the thrust is 5 times the empty weight of 4.4 kg"
assumed:
  mass_kg: with a battery and a payload; the source's limit is 11 kg
  rotor_diameter_m: 15 inches
  drag_area_m2: the source marks its drag coefficient of 1 as not reliable
  battery_wh: 16,000 mAh at 22.2 V
  battery_cells: usual at this mass
  hover_power_w: the ideal power of 555 W at an overall efficiency of 0.47
