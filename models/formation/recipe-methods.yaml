description: SchedNet, MAAC, QTRAN or the fish school, for formation
method: schednet  # Or maac, qtran-base, qtran-alt, vdn, qmix or fish.
scenario: formation
# A pair dilutes the team's reward less, and 3.5 m is sometimes reached by chance.
practice: {vehicles: 2, duration_s: 60, rules: {tolerance_m: 3.5}}
moving: {directions: 16, step_m: 11}
schednet: {rounds: 200, steps: 60, worlds: 128, updates: 80, discount: 0.8, rate: 0.004, stale_s: 3}
maac: {rounds: 100, steps: 60, worlds: 128, discount: 0.75, rate: 0.003, target_rate: 0.05, temperature: 0.005}
qtran: {rounds: 150, steps: 60, worlds: 128, discount: 0.75, rate: 0.003, target_rate: 0.05}
