description: Meshtastic's Short Fast preset (LoRa at SF7 and 250 kHz), with managed flooding over up to 3 relays.
sources:
  - "Modulation, and a link budget of 143 dB: the table of presets in Meshtastic's documentation"
  - "Header, frame size, preamble and queue: RadioInterface.h in github.com/meshtastic/firmware"
  - "Hop limit: the default in Meshtastic's documentation"
assumed:
  tx_power_dbm: As for lora. The sensitivity is then what the published link budget leaves.
  framing_bytes: The protobuf fields around a payload, for its port number and its length.
  backoff_ms: The firmware's smallest contention window, 8 slots, at about 9 ms a slot.
  relay: The firmware's wait grows with the signal-to-noise ratio. Here it is uniform, in slots about as long as a backoff and a token's frame.
  system_loss_db: As for lora. None was recorded in flight.
  shadowing_db: A moderate value for open country.
  capture_db: The usual figure for frames of one spreading factor.
lora: {spreading_factor: 7, bandwidth_hz: 250000, coding_rate: 1, preamble_symbols: 16}
framing_bytes: 4
max_frame_bytes: 251
queue_frames: 16
access: carrier_sense
backoff_ms: 72
half_duplex: true
frequency_mhz: 915
tx_power_dbm: 22
sensitivity_dbm: -121
system_loss_db: 24
shadowing_db: 3
capture_db: 6
relay: {max_hops: 3, header_bytes: 16, slot_ms: 100, slot_count: 8}
