description: LoRa at SF7, 125 kHz and coding rate 4/5, under Europe's 1% duty limit.
sources:
  - "Time on air: Semtech's formula"
  - "Sensitivity: Semtech's SX1272/73 data sheet"
  - "System loss: Pacheco, Pinto, Maravalhas-Silva, Ferreira and Cruz, Experimental Evaluation of LoRa Communication over the Ocean Surface, OCEANS 2025 (CC BY 4.0)"
assumed:
  backoff_ms: Senders spread their frames over most of a second, or all that decide together would collide.
  tx_power_dbm: The usual limit of 25 mW in this band.
  system_loss_db: Buoy-to-shore signals were 23 to 25 dB below free space at 1.2 to 2.3 km. None was recorded in flight.
  shadowing_db: A moderate value for open country.
  capture_db: The usual figure for frames of one spreading factor.
  duty_limit: Kept after every frame. The rules allow it to be averaged over an hour.
lora: {spreading_factor: 7, bandwidth_hz: 125000, coding_rate: 1, preamble_symbols: 8}
max_frame_bytes: 255
access: collisions
backoff_ms: 800
half_duplex: true
duty_limit: 0.01
frequency_mhz: 868
tx_power_dbm: 14
sensitivity_dbm: -124
system_loss_db: 24
shadowing_db: 3
capture_db: 6
