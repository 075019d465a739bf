description: SiK telemetry radios at 64 kbit/s in the air and 57,600 baud, without error correction.
sources:
  - "Timing: ArduPilot's SiK firmware, Firmware/radio/tdm.c"
  - "Latency check: Scott Rapson's bench recordings, github.com/Scottapotamas/embedded-wireless-latency-eval (MIT)"
  - "Loss: DroneKit's examples/flight_replay/flight.tlog (Apache-2.0), one air-to-ground flight within 40 m"
  - "Buffer: RX_BUFF_MAX in the same firmware's serial.c"
  - "Power and sensitivity: Silicon Labs' Si4430/31/32 data sheet, for the transceiver in the 100 mW radios"
assumed:
  access: Stock SiK joins two radios. More need multipoint firmware, modelled as one equal slot each.
  sensitivity_dbm: Between the data sheet's -108 dBm at 40 kbit/s and -104 dBm at 100 kbit/s.
  system_loss_db: Antennas, airframe and noise. It gives a reliable link to 1.5 km. Makers state 300 m to over 1 km.
  shadowing_db: A moderate value for open country. The recordings were made within 40 m.
rate_bps: 55556  # 144 µs a byte
framing_bytes: 15
frame_overhead_ms: 0.34  # With the framing, 2.5 ms a frame
max_frame_bytes: 250
serial_bps: 46080
queue_bytes: 1850
access: slots
slot_ms: 114
guard_ms: 4
half_duplex: true
loss: 0.0031
burst_s: 0.06
frequency_mhz: 915
tx_power_dbm: 20
sensitivity_dbm: -106
system_loss_db: 24
shadowing_db: 3
