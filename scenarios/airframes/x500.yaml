description: A 2.1 kg quadrotor, the Holybro X500 as PX4 simulates it
mass_kg: 2.06
rotor_count: 4
arm_length_m: 0.246
max_thrust_n: 8.55
rotor_diameter_m: 0.279
drag_area_m2: 0.06
battery_wh: 77
battery_cells: 4
hover_power_w: 250
sources:
  - "mass_kg, arm_length_m, rotor_diameter_m: https://github.com/PX4/PX4-gazebo-models, models/x500_base/model.sdf"
  - "max_thrust_n: the same repository, models/x500/model.sdf: motorConstant times the square of maxRotVelocity"
  - "battery_wh, battery_cells: 4S and 5,200 mAh in PX4's guide, frames_multicopter/holybro_x500v2_pixhawk6c.md"
assumed:
  drag_area_m2: a quarter of the S1000's, for about half its span
  hover_power_w: the ideal power of 117 W at an overall efficiency of 0.47
