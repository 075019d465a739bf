# A merge gate that does not fail on noise: hil suite gate.yaml --policy my-bundle
scenarios:
  - rescue
  - name: rescue-with-blackout
    scenario: rescue
    set: {events: [{at_s: 30, link: blackout, for_s: 60}], expect.score.min: 0.3}
links: [lossy20, sik]
seeds: 20
min_pass_rate: 0.85
