description: Two aircraft, each with a companion computer that runs `hil agent`, and a serial radio for tokens.
vehicles:
  - system_id: 1
    agent: 10.0.0.11:7700
    url: serial:///dev/ttyAMA0:921600    # On the companion.
    radio: serial:///dev/ttyUSB0:57600   # On the companion.
    ground_url: udpin://0.0.0.0:14561    # On the ground, for `hil stop`.
  - system_id: 2
    agent: 10.0.0.12:7700
    url: serial:///dev/ttyAMA0:921600
    radio: serial:///dev/ttyUSB0:57600
    ground_url: udpin://0.0.0.0:14562
