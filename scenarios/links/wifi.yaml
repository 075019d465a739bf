description: Ad-hoc Wi-Fi broadcast, which has no acknowledgements.
sources:
  - "Loss of multicast frames: RFC 9119"
  - "Power and sensitivity: the manual of Alpha Networks' WUS-N24 adapter, for 802.11g at 6 Mbit/s"
assumed:
  rate_bps: The lowest OFDM rate, which broadcasts commonly use.
  framing_bytes: MAC, IP and UDP headers.
  frame_overhead_ms: Preamble, inter-frame space and a mean back-off.
  delay_ms: Driver and network stack.
  system_loss_db: Small antennas on an airframe. It gives a range of 150 to 300 m.
  shadowing_db: A moderate value for open country.
  capture_db: A typical co-channel rejection.
rate_bps: 6000000
framing_bytes: 64
frame_overhead_ms: 0.12
max_frame_bytes: 1472
half_duplex: true
delay_ms: 2
loss: 0.05
frequency_mhz: 2437
tx_power_dbm: 16
sensitivity_dbm: -82
system_loss_db: 12
shadowing_db: 2.5
capture_db: 6
