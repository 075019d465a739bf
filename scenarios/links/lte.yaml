description: Cellular, through a broker. One uplink, then one downlink for each receiver. Loss shows as stalls.
sources:
  - "Aerial use of LTE: 3GPP TR 36.777"
  - "Rates: the means of Mahimahi's ATT-LTE-driving-2016 traces, recorded while driving"
assumed:
  delay_ms: Two legs of 25 to 50 ms.
  jitter_ms: The spread of those two legs.
  framing_bytes: 40 B of TCP/IP, and MQTT's header with a topic like ours.
  loss: Hand-overs, which TCP turns into stalls.
  burst_s: The length of a hand-over.
rate_bps: 1910000
downlink_bps: 4560000
framing_bytes: 68
access: separate
delay_ms: 75
jitter_ms: 10
loss: 0.01
burst_s: 0.3
on_loss: stall
retry_ms: 200
