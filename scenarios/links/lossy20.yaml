description: "The reference for comparing policies: 64 kbit/s shared, 100 ms, 20% loss in bursts of 1 s."
rate_bps: 64000
delay_ms: 100
loss: 0.2
burst_s: 1
