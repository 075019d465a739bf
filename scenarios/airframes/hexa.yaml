description: A 4.6 kg hexarotor on a Tarot 680 Pro frame
mass_kg: 4.6
rotor_count: 6
arm_length_m: 0.34
max_thrust_n: 18.8
rotor_diameter_m: 0.33
drag_area_m2: 0.12
battery_wh: 222
battery_cells: 6
hover_power_w: 575
sources:
  - "rotor_count, max_thrust_n: 1,920 g for each motor of one builder's aircraft, https://github.com/rinehartj/rinehartj.github.io, _projects/hexacopter.md"
assumed:
  mass_kg: the aircraft with this battery and a camera
  arm_length_m: half of the 680 mm in the frame's name
  rotor_diameter_m: 13 inches, the largest that fit between the arms
  drag_area_m2: between the X500's and the S1000's
  battery_wh: 10,000 mAh at 22.2 V
  battery_cells: usual at this mass
  hover_power_w: the ideal power of 270 W at an overall efficiency of 0.47
