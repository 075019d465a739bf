method: transformer  # Or schednet, maac, qtran-base, qtran-alt, vdn or qmix.
environment: signals.py:Signals
ppo: {rounds: 8, worlds: 16, steps: 20, updates: 40, batch: 64, width: 32, rate: 0.01}
