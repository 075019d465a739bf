description: ESP-NOW broadcast at 1 Mbit/s, of which one sender can use about 214 kbit/s.
sources:
  - "Rate, framing and range: Espressif's ESP-NOW FAQ and outdoor test"
  - "Delay: fitted to the 12 B and 128 B medians of Scott Rapson's bench recordings, github.com/Scottapotamas/embedded-wireless-latency-eval (MIT)"
  - "Power and sensitivity: ESP-IDF's default maximum power, and Espressif's figure for the ESP32 at 1 Mbit/s"
assumed:
  sender_gap_ms: The same after each frame, so that one sender's frames of 250 B give the published 214 kbit/s.
  system_loss_db: Fitted to the outdoor test's 60% delivery at 300 m. Range in flight may be longer.
  shadowing_db: Fitted to that test's nearly complete delivery at 150 m.
  capture_db: A typical co-channel rejection.
rate_bps: 1000000
framing_bytes: 43
sender_gap_ms: 7.0
delay_ms: 4.8
max_frame_bytes: 250
half_duplex: true
frequency_mhz: 2437
tx_power_dbm: 20
sensitivity_dbm: -97
system_loss_db: 28
shadowing_db: 2.5
capture_db: 6
