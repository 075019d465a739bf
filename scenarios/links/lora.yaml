description: LoRa at SF7, 125 kHz and coding rate 4/5, with no duty limit. Frames that overlap collide.
sources:
  - "Time on air: Semtech's formula"
  - "Range: Pacheco, Pinto, Maravalhas-Silva, Ferreira and Cruz, Experimental Evaluation of LoRa Communication over the Ocean Surface, OCEANS 2025 (CC BY 4.0)"
assumed:
  backoff_ms: Senders spread their frames over most of a second, or all that decide together would collide.
  loss_by_distance_m: Taken from buoy-to-shore links at 9.6 kbit/s and 22 dBm, the nearest recorded setting.
  access: Both of two overlapping frames are lost. A real receiver often captures the stronger.
lora: {spreading_factor: 7, bandwidth_hz: 125000, coding_rate: 1, preamble_symbols: 8}
max_frame_bytes: 255
access: collisions
backoff_ms: 800
half_duplex: true
loss_by_distance_m: [[1220, 0], [1710, 0.011], [2280, 0.965], [2840, 1]]
range_m: 2840
