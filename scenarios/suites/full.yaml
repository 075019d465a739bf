# At least 97 seeds in 100 reach each bound on the fast backend.
description: Every task, every radio and every kind of fault.
scenarios:
  - recon
  - delivery
  - rescue
  - formation
  - ridge
  - {name: rescue-sik, scenario: rescue, set: {link: sik}}
  - {name: rescue-lora, scenario: rescue, set: {link: lora}}
  - {name: recon-espnow, scenario: recon, set: {link: espnow}}
  - {name: delivery-lte, scenario: delivery, set: {link: lte}}
  - {name: formation-wifi, scenario: formation, set: {link: wifi}}
  - {name: rescue-teacher, scenario: rescue, set: {policy: teacher, token_mac_bytes: 4}}
  - {name: formation-of-eight, scenario: formation, set: {vehicles: 8, duration_s: 60}}
  - name: recon-no-fly
    scenario: recon
    set: {no_fly_m: [[[100, 110], [100, 190], [190, 190], [190, 110]]], expect.score.min: 0.7}
  - name: link-change
    scenario: delivery
    set: {events: [{at_s: 30, link: lora, for_s: 90}]}
  - name: blackout
    scenario: rescue
    set: {events: [{at_s: 40, link: blackout, for_s: 30}]}
  - name: partition
    scenario: recon
    set: {events: [{at_s: 30, partition: [[1, 2]], for_s: 50}]}
  - name: gusts
    scenario: formation
    set: {events: [{at_s: 30, wind: {speed_mps: 8, gust_mps: 2.5}, for_s: 60}]}
  - name: gps-loss
    scenario: rescue
    set: {wind: {}, events: [{at_s: 90, vehicle: 1, fault: gps_off}]}
  - name: gps-drift
    scenario: recon
    set: {events: [{at_s: 30, vehicle: 3, fault: gps_drift, for_s: 15}]}
  - name: motor-failure
    scenario: recon
    set: {events: [{at_s: 70, vehicle: 1, fault: motor_failure}], expect.score.min: 0.6}
  - name: battery-drain
    scenario: delivery
    set: {events: [{at_s: 50, vehicle: 1, fault: battery_drain}], expect.score.min: 0.3}
  - name: agent-crash
    scenario: recon
    set: {events: [{at_s: 40, vehicle: 2, fault: agent_crash}], expect.score.min: 0.55}
  - name: agent-hang
    scenario: delivery
    set: {events: [{at_s: 100, vehicle: 3, fault: agent_hang, for_s: 5}], expect.score.min: 0.35}
  - name: babbling-peer
    scenario: rescue
    set: {events: [{at_s: 40, vehicle: 4, fault: babble, for_s: 30}]}
  - name: broker-restarts
    scenario: rescue
    set: {events: [{at_s: 30, fault: broker_restart}, {at_s: 70, fault: broker_restart}, {at_s: 110, fault: broker_restart}]}
timeout_s: 600
