method: schednet
environment: signals.py:Signals
link: lossy20
schednet: {rounds: 10, worlds: 16, steps: 40, updates: 40, rate: 0.01}
